//! One DRAM channel with its controller: banks with row buffers, in groups, on one data bus.
//!
//! Two choices are made. The configured scheduler picks each bank's next request, in [`Channel::choose_request`]. Of
//! the commands that those requests need, [`Channel::choose_command`] takes the one that the timing constraints allow
//! first, which keeps the bus going in one direction while it can.

use std::collections::VecDeque;

use warpstep_plugin::{self as plugin, DramLine, DramPlace};

use crate::cache::{Evicted, Fetch, LINE_BYTES, SECTOR_BYTES, Sectors};
use crate::config::DramTiming;
use crate::counters::ByLaunch;
use crate::event::{DramCommand, Event, EventLog, Origin};
use crate::hooks::{self, At, Hook, Hooks};
use crate::policy::{AddressHash, Checked, DramRequest, DramScheduler};
use crate::seed::Chance;
use crate::time::Tick;
use crate::{Gpu, LaunchId, bits};

#[derive(Default)]
struct Bank {
    /// The requests that wait, oldest first, and the one that is being served.
    queue: VecDeque<DramRequest>,
    current: Option<DramRequest>,
    open_row: Option<u64>,
    /// Whether the row was opened for the current request.
    has_missed: bool,
    precharge_allowed: Tick,
    activate_allowed: Tick,
}

/// The command that a bank's current request needs next. These are apart from the banks so as to be quick to compare.
#[derive(Clone, Copy)]
struct Wanted {
    /// The earliest that the bank itself allows.
    ready: Tick,
    command: DramCommand,
    /// The bank's group.
    group: u8,
}

/// Data on its way back to the L2 cache.
pub(super) struct ReadData {
    arrival: Tick,
    /// Its number among the lines of the channel.
    pub line: u64,
    pub fetch: Fetch,
    pub origin: Origin,
}

pub(super) struct Channel {
    pub counters: ByLaunch,
    number: u16,
    /// Both have no entries until the first request comes.
    banks: Vec<Bank>,
    wanted: Vec<Wanted>,
    /// The mask of the banks that have a current request.
    busy: u64,
    /// The requests that it holds of the L2 cache, and of the copy engines.
    waiting: u32,
    pub waiting_copies: u32,
    /// By [`DramCommand`]: when the next of that kind is allowed.
    allowed: [Tick; 3],
    /// By bank group: when its next column command is.
    group_allowed: Vec<Tick>,
    /// The time and the bank of the next command.
    next_command: Tick,
    next_bank: usize,
    /// When its next refresh of all banks starts. Channels take turns.
    next_refresh: Tick,
    /// Whether its banks take turns instead, while the others go on.
    refreshes_by_bank: bool,
    /// By arrival.
    returning: VecDeque<ReadData>,

    scheduler: Checked<dyn DramScheduler>,
    bank_hash: Checked<dyn AddressHash>,
    capacity: u32,
    bank_count: u32,
    row_lines: u64,
    /// See [`crate::config::Dram::burst_sectors`].
    burst_sectors: u32,
    timing: DramTiming,
    pace: Pace,
    pub hooks: Hooks,
}

/// A channel's times, in ticks.
#[derive(Clone, Copy)]
struct Pace {
    /// A cycle of its clock.
    period: u64,
    /// What a sector takes of the bus, and of its bank group.
    sector_on_bus: u64,
    sector_in_group: u64,
    /// The way back to the L2 cache.
    latency: u64,
}

impl Pace {
    fn new(gpu: &Gpu) -> Self {
        let dram = &gpu.dram;
        let period = gpu.ticks(dram.clock_khz, 1);
        let sector_bits = 8 * SECTOR_BYTES;
        let transfer =
            period * sector_bits / u64::from(dram.channel_bits * dram.transfers_per_cycle);
        // A sector takes its share of the time from one column command to the next.
        let share_of = |cycles: u32| period * u64::from(cycles) * sector_bits / dram.burst_bits();
        Self {
            period,
            sector_on_bus: transfer.max(share_of(dram.timing.ccd)).max(1) * 100
                / u64::from(dram.bus_percent),
            sector_in_group: share_of(dram.timing.ccdl),
            latency: gpu.ticks(gpu.l2.clock_khz, dram.latency),
        }
    }
}

impl Channel {
    pub fn new(gpu: &Gpu, number: usize) -> Self {
        let dram = &gpu.dram;
        let pace = Pace::new(gpu);
        let refresh_interval = pace.period * u64::from(dram.timing.refi);
        let channels = u64::from(dram.channels);
        let turn = (number as u64 + Chance::Refresh.draw(gpu.seed, 0, channels)) % channels;
        Self {
            counters: ByLaunch::default(),
            number: number as u16,
            banks: Vec::new(),
            wanted: Vec::new(),
            busy: 0,
            waiting: 0,
            waiting_copies: 0,
            allowed: [Tick(0); 3],
            group_allowed: vec![Tick(0); dram.bank_groups as usize],
            next_command: Tick::NEVER,
            next_bank: 0,
            next_refresh: Tick(refresh_interval * (turn + 1) / channels),
            refreshes_by_bank: dram.refreshes_by_bank,
            returning: VecDeque::new(),
            scheduler: dram.scheduler.checked(&()),
            bank_hash: dram.bank_hash.checked(&()),
            capacity: dram.queue,
            bank_count: dram.banks,
            row_lines: u64::from(dram.row_bytes) / LINE_BYTES,
            burst_sectors: dram.burst_sectors(),
            timing: dram.timing,
            pace,
            hooks: Hooks::default(),
        }
    }

    /// See [`super::Memory::retime`].
    pub fn retime(&mut self, gpu: &Gpu) {
        self.pace = Pace::new(gpu);
    }

    /// Whether it can take another request of the L2 cache.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.waiting < self.capacity
    }

    /// When it next has work.
    #[inline]
    pub fn next(&self) -> Tick {
        self.returning.front().map_or(self.next_command, |data| {
            data.arrival.min(self.next_command)
        })
    }

    /// Queues a read for a miss of the L2 cache.
    pub fn read(&mut self, now: Tick, line: u64, fetch: Fetch, origin: Origin) {
        let request = DramRequest::new(now, line, fetch.sectors, Some(origin));
        self.enqueue(DramRequest {
            mshr: Some(fetch.mshr),
            ..request
        });
    }

    /// Queues a write-back. A sector is written whole, so one that is only partly known is read first.
    pub fn write_back(&mut self, now: Tick, evicted: Evicted, origin: Origin) {
        let request = |sectors| DramRequest::new(now, evicted.line, sectors, Some(origin));
        if !evicted.partial.is_empty() {
            self.enqueue(request(evicted.partial));
        }
        self.enqueue(DramRequest {
            writes: true,
            ..request(evicted.dirty)
        });
    }

    /// Queues a copy engine's read or write of a line.
    pub fn copy(&mut self, now: Tick, line: u64, writes: bool) {
        self.enqueue(DramRequest {
            writes,
            ..DramRequest::new(now, line, Sectors::ALL, None)
        });
    }

    /// Forgets a launch that has ended. Its write-backs can outlast it, and must not count for the next with its id.
    pub fn forget(&mut self, launch: LaunchId) {
        self.counters.clear(launch);
        for bank in bits(self.busy) {
            let Bank { current, queue, .. } = &mut self.banks[bank];
            for request in current.iter_mut().chain(queue) {
                if request.counts_for == Some(launch) {
                    request.counts_for = None;
                }
            }
        }
    }

    fn enqueue(&mut self, mut request: DramRequest) {
        if self.banks.is_empty() {
            self.lay_out();
        }
        let page = request.line / self.row_lines;
        let mut bank = self.bank_hash.index(page, self.bank_count) as usize;
        request.row = page / u64::from(self.bank_count);
        if self.hooks.has(Hook::MapDram)
            && let DramPlace::Row { bank: chosen, row } = self.chosen_place(&request)
        {
            bank = chosen;
            request.row = row;
        }
        *self.count_of(&request) += 1;
        if let Some(launch) = request.counts_for {
            let counters = &mut self.counters.of(launch).dram;
            let sectors = request.sectors.count();
            counters.write_sectors += u64::from(request.writes) * sectors;
            counters.read_sectors += u64::from(!request.writes) * sectors;
        }
        if self.banks[bank].current.is_some() {
            return self.banks[bank].queue.push_back(request);
        }
        self.start_request(request.arrival, bank, request);
        let earliest = self.earliest(bank);
        if earliest < self.next_command {
            self.next_command = earliest;
            self.next_bank = bank;
        }
    }

    /// Where the mechanisms put a request's line.
    #[cold]
    fn chosen_place(&mut self, request: &DramRequest) -> DramPlace {
        let line = DramLine {
            channel: self.number.into(),
            number: request.line,
        };
        self.hooks.map_dram(request.at(), &line, self.bank_count)
    }

    /// The position of the request that the mechanisms have a bank serve next, if they choose one.
    #[cold]
    fn chosen_request(&mut self, now: Tick, number: usize) -> Option<usize> {
        let bank = &self.banks[number];
        let show = |request: &DramRequest| plugin::DramRequest {
            origin: request.at(),
            row: request.row,
            writes: request.writes,
        };
        let requests = Vec::from_iter(bank.queue.iter().map(show));
        let at = At {
            cycle: now.cycle().0,
            ..requests[0].origin
        };
        let shown = plugin::Bank {
            channel: self.number.into(),
            number,
            open_row: bank.open_row.expect("it has just served a request"),
            requests: requests.as_slice().into(),
        };
        self.hooks.schedule_dram(at, &shown)
    }

    #[cold]
    fn lay_out(&mut self) {
        let groups = self.group_allowed.len() as u32;
        let idle = |bank| Wanted {
            ready: Tick(0),
            command: DramCommand::Activate,
            group: (bank % groups) as u8,
        };
        self.wanted = (0..self.bank_count).map(idle).collect();
        self.banks
            .resize_with(self.bank_count as usize, Bank::default);
    }

    fn count_of(&mut self, request: &DramRequest) -> &mut u32 {
        if request.origin.is_some() {
            &mut self.waiting
        } else {
            &mut self.waiting_copies
        }
    }

    /// Does one thing that is due now. Gives the data of a read, if that thing is its return.
    pub fn step(&mut self, now: Tick, log: &mut EventLog) -> Option<ReadData> {
        if let Some(data) = self.returning.pop_front_if(|data| data.arrival <= now) {
            return Some(data);
        }
        if !self.refreshes_by_bank && now >= self.next_refresh && self.refresh(now) {
            return None;
        }
        let bank = self.next_bank;
        let request = self.banks[bank]
            .current
            .expect("only a busy bank has a command");
        let command = self.wanted[bank].command;
        if let Some(origin) = request.origin {
            let event = Event::Dram {
                channel: self.number,
                bank: bank as u8,
                row: request.row,
                command,
            };
            log.emit(now.cycle(), origin, event);
        }
        if command == DramCommand::Activate {
            self.activate(now, bank, &request);
        } else {
            self.access_column(now, bank, &request);
            self.choose_request(now, bank);
        }
        self.choose_command(now);
        None
    }

    /// Catches up with the refreshes that were due. Tells whether one is under way, which holds back all commands.
    fn refresh(&mut self, now: Tick) -> bool {
        let interval = self.ticks(self.timing.refi);
        let start = now - (now.0 - self.next_refresh.0) % interval;
        let end = start + self.ticks(self.timing.rfc);
        self.next_refresh = start + interval;
        if now >= end {
            return false;
        }
        self.allowed = self.allowed.map(|allowed| allowed.max(end));
        self.next_command = self.next_command.max(end);
        true
    }

    /// When a bank is through with a refresh of its own; `now` if none is under way.
    #[inline]
    fn end_of_bank_refresh(&self, now: Tick, bank: usize) -> Tick {
        if !self.refreshes_by_bank {
            return now;
        }
        let interval = self.ticks(self.timing.refi);
        let turn = interval * bank as u64 / u64::from(self.bank_count);
        let elapsed = (now.0 + self.next_refresh.0 + turn) % interval;
        now + self.ticks(self.timing.rfc).saturating_sub(elapsed)
    }

    /// Has the scheduler pick the next request of a bank that has served one.
    fn choose_request(&mut self, now: Tick, number: usize) {
        let bank = &mut self.banks[number];
        if bank.queue.is_empty() {
            bank.current = None;
            self.busy &= !(1 << number);
            return;
        }
        let chosen = if self.hooks.has(Hook::ScheduleDram) {
            self.chosen_request(now, number)
        } else {
            None
        };
        let bank = &mut self.banks[number];
        let position = chosen.unwrap_or_else(|| self.scheduler.pick(&bank.queue, bank.open_row));
        let request = bank.queue.remove(position).expect("the choice was checked");
        self.start_request(now, number, request);
    }

    /// Gives a bank a request, and precharges it if that is for another row.
    fn start_request(&mut self, now: Tick, number: usize, request: DramRequest) {
        let precharge = self.ticks(self.timing.rp);
        let refreshed = self.end_of_bank_refresh(now, number);
        let bank = &mut self.banks[number];
        let wanted = &mut self.wanted[number];
        bank.current = Some(request);
        self.busy |= 1 << number;
        if refreshed > now {
            bank.open_row = None;
        }
        (wanted.command, wanted.ready) = match bank.open_row {
            Some(row) if row == request.row => (column_command(&request), now),
            Some(_) => {
                let precharged = now.max(bank.precharge_allowed) + precharge;
                (DramCommand::Activate, precharged.max(bank.activate_allowed))
            }
            None => (DramCommand::Activate, refreshed),
        };
    }

    /// Chooses the bank whose command goes next: the one that is allowed first, and of equals the one that has been
    /// ready for longest.
    fn choose_command(&mut self, now: Tick) {
        let mut best = u128::from(Tick::NEVER.0) << 64;
        for bank in bits(self.busy) {
            // One wide number compares both times, which spares the host a branch that it could not predict.
            let order =
                u128::from(self.earliest(bank).0) << 64 | u128::from(self.wanted[bank].ready.0);
            self.next_bank = std::hint::select_unpredictable(order < best, bank, self.next_bank);
            best = best.min(order);
        }
        self.next_command = Tick((best >> 64) as u64).max(now);
    }

    /// When the bank, its group and the bus all allow a busy bank's next command.
    #[inline]
    fn earliest(&self, bank: usize) -> Tick {
        let wanted = self.wanted[bank];
        let in_group = self.group_allowed[usize::from(wanted.group)];
        let in_group = std::hint::select_unpredictable(
            wanted.command == DramCommand::Activate,
            Tick(0),
            in_group,
        );
        wanted
            .ready
            .max(self.allowed[wanted.command as usize])
            .max(in_group)
    }

    /// Opens a request's row.
    fn activate(&mut self, now: Tick, number: usize, request: &DramRequest) {
        let period = self.pace.period;
        let after = |cycles: u32| now + period * u64::from(cycles);
        self.allowed[DramCommand::Activate as usize] = after(self.timing.rrd);
        self.wanted[number].command = column_command(request);
        self.wanted[number].ready = after(self.timing.rcd);
        let bank = &mut self.banks[number];
        bank.open_row = Some(request.row);
        bank.has_missed = true;
        bank.precharge_allowed = after(self.timing.ras);
        bank.activate_allowed = after(self.timing.rc);
    }

    /// Issues a column command for each burst that has some of a request's sectors.
    fn access_column(&mut self, now: Tick, number: usize, request: &DramRequest) {
        let timing = self.timing;
        let moved = request.sectors.widened(self.burst_sectors).count();
        let bus_free = now + moved * self.pace.sector_on_bus;
        let group_free = bus_free.max(now + moved * self.pace.sector_in_group);
        self.group_allowed[usize::from(self.wanted[number].group)] = group_free;

        // Turning the bus round takes time.
        let precharge_allowed;
        if request.writes {
            self.allowed[DramCommand::Write as usize] = bus_free;
            self.allowed[DramCommand::Read as usize] =
                bus_free + self.ticks(timing.wl + timing.wtr);
            precharge_allowed = group_free + self.ticks(timing.wl + timing.wr);
        } else {
            let turnaround = timing.cl.saturating_sub(timing.wl) + timing.rtw;
            self.allowed[DramCommand::Read as usize] = bus_free;
            self.allowed[DramCommand::Write as usize] = bus_free + self.ticks(turnaround);
            precharge_allowed = group_free + self.ticks(timing.rtp);
        }
        let bank = &mut self.banks[number];
        bank.precharge_allowed = bank.precharge_allowed.max(precharge_allowed);
        let has_missed = std::mem::take(&mut bank.has_missed);
        *self.count_of(request) -= 1;

        let Some(origin) = request.origin else {
            return;
        };
        if let Some(mshr) = request.mshr {
            let arrival = group_free + self.ticks(timing.cl) + self.pace.latency;
            // A short read can overtake a long one of another group.
            let overtaken = self
                .returning
                .iter()
                .rev()
                .take_while(|data| data.arrival > arrival)
                .count();
            let data = ReadData {
                arrival,
                line: request.line,
                fetch: Fetch {
                    mshr,
                    sectors: request.sectors,
                },
                origin,
            };
            self.returning
                .insert(self.returning.len() - overtaken, data);
        }
        let Some(launch) = request.counts_for else {
            return;
        };
        let counters = self.counters.of(launch);
        counters.dram.row_misses += u64::from(has_missed);
        counters.dram.row_hits += u64::from(!has_missed);
        counters
            .latencies
            .dram_queue
            .note(now.cycle() - request.arrival.cycle());
    }

    fn ticks(&self, cycles: u32) -> u64 {
        self.pace.period * u64::from(cycles)
    }
}

fn column_command(request: &DramRequest) -> DramCommand {
    if request.writes {
        DramCommand::Write
    } else {
        DramCommand::Read
    }
}

impl DramRequest {
    /// Its origin and its arrival, for mechanisms.
    fn at(&self) -> At {
        let arrival = self.arrival.cycle();
        self.origin
            .map_or(hooks::at_copy(arrival), |origin| hooks::at(arrival, origin))
    }

    /// A read that nothing waits for. It is given its row when it is queued.
    fn new(arrival: Tick, line: u64, sectors: Sectors, origin: Option<Origin>) -> Self {
        Self {
            row: 0,
            writes: false,
            origin,
            counts_for: origin.map(|origin| origin.launch),
            line,
            sectors,
            mshr: None,
            arrival,
        }
    }
}

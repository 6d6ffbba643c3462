// Reads the board's power, clock and temperature through NVML, which is found at run time. It changes no setting.
#pragma once

#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace power {

// Means over some time.
struct Reading {
    double watts, memory_watts, megahertz, celsius;
};

inline double seconds_now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline void sleep_for(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

class Meter {
  public:
    Meter() {
        call("nvmlInit_v2");
        call("nvmlDeviceGetHandleByIndex_v2", 0u, &device_);
    }

    // Watches the board for so many seconds. `nvmlDeviceGetPowerUsage` would lag a whole second behind.
    Reading watch(double seconds) {
        Reading sums{};
        int count = 0;
        for (const double end = seconds_now() + seconds; seconds_now() < end; count++) {
            sums.watts += watts(INSTANT_POWER, BOARD_SCOPE);
            sums.megahertz += number("nvmlDeviceGetClockInfo", SM_CLOCK);
            sums.celsius += number("nvmlDeviceGetTemperature", GPU_SENSOR);
            sleep_for(0.02);
        }
        // For its DRAM, a board tells only the mean of the latest second.
        return {sums.watts / count, watts(MEAN_POWER, MEMORY_SCOPE), sums.megahertz / count, sums.celsius / count};
    }

    bool is_throttled(Reading reading) { return reading.megahertz < number("nvmlDeviceGetMaxClockInfo", SM_CLOCK); }

  private:
    static constexpr unsigned SM_CLOCK = 1, GPU_SENSOR = 0;
    static constexpr unsigned MEAN_POWER = 185, INSTANT_POWER = 186, BOARD_SCOPE = 0, MEMORY_SCOPE = 2;

    // NVML's `nvmlFieldValue_t`.
    struct Field {
        unsigned id, scope;
        long long timestamp, latency;
        unsigned type, status;
        unsigned long long value;
    };

    template <class... Arguments> static void call(const char *name, Arguments... arguments) {
        static void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
        auto function = reinterpret_cast<int (*)(Arguments...)>(library ? dlsym(library, name) : nullptr);
        if (function && function(arguments...) == 0) return;
        fprintf(stderr, "NVML's %s has failed\n", name);
        _Exit(1);
    }

    unsigned number(const char *function, unsigned which) {
        unsigned value;
        call(function, device_, which, &value);
        return value;
    }

    // 0 if the board does not tell.
    double watts(unsigned id, unsigned scope) {
        Field field{id, scope};
        call("nvmlDeviceGetFieldValues", device_, 1, &field);
        return field.status == 0 ? unsigned(field.value) * 1e-3 : 0;
    }

    void *device_;
};

}  // namespace power

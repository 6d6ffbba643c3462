//! Function headers, bodies and aliases.

use super::Checker;
use super::declaration::{Kind, linkage};
use super::label::Labels;
use super::scope::{Meaning, declared_twice};
use crate::diagnostic::{Checked, fault};
use crate::renumber::Renumbering;
use crate::syntax::{At, Formal, Qualifier, Signature, Word};
use crate::{Function, FunctionId, Instruction, Linkage, LocalId, Parameter, Space, Symbol};

/// A function's header, which a body may follow.
#[derive(Default)]
pub(super) struct Header<'t> {
    index: usize,
    name: Word<'t>,
    pub function: Function,
    /// The names of its parameters and results.
    bindings: Vec<(Word<'t>, Meaning)>,
}

/// The function whose body is being read.
#[derive(Default)]
pub(super) struct Body<'t> {
    pub index: usize,
    pub function: Function,
    pub instructions: Vec<Instruction>,
    pub labels: Labels<'t>,
    /// The signature of each `.callprototype`.
    pub prototypes: Vec<Function>,
}

impl<'t> Header<'t> {
    pub fn new(signature: &Signature<'t>, is_kernel: bool) -> Checked<Self> {
        let mut header = Self {
            name: signature.name,
            ..Self::default()
        };
        header.function.name = signature.name.value.to_owned();
        header.function.is_kernel = is_kernel;
        if is_kernel && !signature.results.is_empty() {
            return Err(fault(signature.name.at, "a kernel cannot have results"));
        }
        header.function.results = header.formals(&signature.results)?;
        header.function.parameters = header.formals(&signature.parameters)?;
        Ok(header)
    }

    fn formals(&mut self, formals: &[Formal<'t>]) -> Checked<Vec<Parameter>> {
        let mut parameters = Vec::with_capacity(formals.len());
        for (qualifiers, declarator) in formals {
            let (kind, name) = (Kind::new(qualifiers)?, declarator.name);
            let function = &mut self.function;
            let meaning = match kind.space {
                _ if declarator.count.is_some() => {
                    return Err(fault(name.at, "a parameter cannot use `name<N>`"));
                }
                Some(Space::Param) => {
                    let local = LocalId(function.locals.len() as u32);
                    function.locals.push(kind.variable(
                        Space::Param,
                        name,
                        &declarator.dimensions,
                    )?);
                    parameters.push(Parameter::Memory(local));
                    Meaning::Symbol(Symbol::Local(local), kind.stride())
                }
                None if !function.is_kernel => {
                    let register = kind.register(declarator)?;
                    let first = register.allocate(name.at, &mut function.registers)?;
                    parameters.extend(register.elements(first).map(Parameter::Register));
                    Meaning::Register(register, Some(first))
                }
                _ => {
                    return Err(fault(
                        name.at,
                        "a parameter must be .param or, in a device function, .reg",
                    ));
                }
            };
            if name.value != "_" {
                self.bindings.push((name, meaning));
            }
        }
        Ok(parameters)
    }
}

impl<'t> Checker<'t> {
    pub fn header(
        &mut self,
        qualifiers: &[At<Qualifier>],
        is_kernel: bool,
        signature: &Signature<'t>,
    ) -> Checked {
        let mut header = Header::new(signature, is_kernel)?;
        header.function.file = self.file.clone();
        for qualifier in qualifiers {
            let linkage = if let Qualifier::Word(word) = qualifier.value {
                linkage(word)
            } else {
                None
            };
            header.function.linkage = linkage
                .ok_or_else(|| fault(qualifier.at, "expected .visible, .weak or .extern"))?;
        }
        header.index = self.declare_function(signature.name, &header.function)?;
        self.header = header;
        Ok(())
    }

    /// The index of the entry that all the declarations of `name` share.
    fn declare_function(&mut self, name: Word<'t>, function: &Function) -> Checked<usize> {
        match self.scopes.module_symbol(name.value) {
            Some(Symbol::Function(id))
                if self.module.functions[id.0 as usize].has_signature_of(function) =>
            {
                Ok(id.0 as usize)
            }
            Some(Symbol::Function(_)) => Err(fault(
                name.at,
                format!("`{}` was declared before with other parameters", name.value),
            )),
            Some(_) => Err(declared_twice(name)),
            None => {
                let index = self.module.functions.len();
                let symbol = Symbol::Function(FunctionId(index as u32));
                self.scopes
                    .declare_in_module(name.value, Meaning::Symbol(symbol, 0));
                self.module.functions.push(function.clone());
                Ok(index)
            }
        }
    }

    pub fn tuning(&mut self, name: Word, values: &[u64]) -> Checked {
        let wrong = || fault(name.at, format!("wrong values for .{}", name.value));
        let values: Vec<u32> = values
            .iter()
            .map(|&v| v.try_into().map_err(|_| wrong()))
            .collect::<Checked<_>>()?;
        let shape = || {
            Some(std::array::from_fn(|axis| {
                values.get(axis).copied().unwrap_or(1)
            }))
        };
        let bounds = &mut self.header.function.bounds;
        match (name.value, values.as_slice()) {
            (_, [_, _, _, _, ..]) => return Err(wrong()),
            ("maxntid", [_, ..]) => bounds.max_threads = shape(),
            ("reqntid", [_, ..]) => bounds.required_threads = shape(),
            ("reqnctapercluster", [_, ..]) => bounds.cluster = shape(),
            ("minnctapersm" | "maxnctapersm", &[blocks]) => bounds.min_blocks = Some(blocks),
            ("maxnreg", &[registers]) => bounds.max_registers = Some(registers),
            ("maxclusterrank", &[blocks]) => bounds.max_cluster_blocks = Some(blocks),
            ("explicitcluster", []) => bounds.explicit_cluster = true,
            ("blocksareclusters", []) => bounds.blocks_are_clusters = true,
            ("noreturn", []) | ("abi_preserve" | "abi_preserve_control", [_]) => {}
            _ => return Err(wrong()),
        }
        Ok(())
    }

    pub fn begin_body(&mut self) -> Checked {
        let Header {
            index,
            name,
            function,
            bindings,
        } = std::mem::take(&mut self.header);
        if self.module.functions[index].body.is_some()
            || self.aliases.contains_key(&FunctionId(index as u32))
        {
            return Err(fault(
                name.at,
                format!("`{}` is already defined", name.value),
            ));
        }
        if function.linkage == Linkage::Extern {
            return Err(fault(
                name.at,
                format!("`{}` is .extern, so it cannot have a body", name.value),
            ));
        }
        self.body = Body {
            index,
            function,
            ..Body::default()
        };
        self.begin_block();
        bindings
            .into_iter()
            .try_for_each(|(name, meaning)| self.scopes.declare(name, meaning))
    }

    pub fn end_body(&mut self) -> Checked {
        self.end_block();
        let Body {
            index,
            mut function,
            mut instructions,
            labels,
            ..
        } = std::mem::take(&mut self.body);
        labels.patch(&mut instructions)?;
        instructions.shrink_to_fit();
        function.body = Some(instructions);
        self.module.functions[index] = function;
        Ok(())
    }

    pub fn begin_block(&mut self) {
        self.scopes.open();
        self.body.labels.open();
    }

    pub fn end_block(&mut self) {
        self.scopes.close();
        self.body.labels.close();
    }

    /// A pragma among a function's statements.
    pub fn pragma(&mut self, at: usize, hints: &[&str]) {
        if hints.contains(&"nounroll") {
            let line = self.lines.at(at);
            self.body.function.rolled_loops.push(line);
        }
        let function = &mut self.body.function;
        let next = self.body.instructions.len() as u32;
        let names = hints
            .iter()
            .filter_map(|hint| hint.strip_prefix("warpstep "));
        function
            .marks
            .extend(names.map(|name| (next, name.trim().into())));
    }

    pub fn alias(&mut self, alias: Word, target: Word) -> Checked {
        let (from, to) = (self.function_named(alias)?, self.function_named(target)?);
        let functions = &self.module.functions;
        let (declared, defined) = (&functions[from.0 as usize], &functions[to.0 as usize]);
        if declared.body.is_some()
            || !declared.has_signature_of(defined)
            || self.aliases.contains_key(&from)
        {
            return Err(fault(
                alias.at,
                "an alias must be a declaration with the parameters of its function",
            ));
        }
        self.aliases.insert(
            from,
            At {
                at: target.at,
                value: to,
            },
        );
        Ok(())
    }

    pub(super) fn function_named(&self, name: Word) -> Checked<FunctionId> {
        match self.scopes.module_symbol(name.value) {
            Some(Symbol::Function(id)) => Ok(id),
            _ => Err(fault(
                name.at,
                format!("`{}` is not a declared function", name.value),
            )),
        }
    }

    /// Folds each alias into the entry of its function.
    pub(super) fn merge_aliases(&mut self) -> Checked {
        let mut renumbering = Renumbering::identity(&self.module);
        for (alias, target) in &self.aliases {
            let declaration = std::mem::take(&mut self.module.functions[alias.0 as usize]);
            let function = &mut self.module.functions[target.value.0 as usize];
            if function.body.is_none() {
                return Err(fault(
                    target.at,
                    "the function behind an alias must be defined in the same file",
                ));
            }
            function.aliases.push(declaration.name);
            if function.linkage == Linkage::Internal && declaration.linkage != Linkage::Extern {
                function.linkage = declaration.linkage;
            }
            renumbering.functions[alias.0 as usize] = target.value;
        }
        renumbering.merge_functions(&mut self.module);
        Ok(())
    }
}

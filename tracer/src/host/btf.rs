//! The running kernel's description of its own structs.

use anyhow::{Context, Result, anyhow, bail};
use btfparse::{ErrorKind, Integer32Value, Offset, Readable, TypeInformation, TypeVariant};

const PATH: &str = "/sys/kernel/btf/vmlinux";

pub struct KernelTypes(TypeInformation);

struct Bytes(Vec<u8>);

impl Readable for Bytes {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        let rest = self.0.get(offset as usize..).unwrap_or_default();
        let bytes = rest.get(..buffer.len());
        let past_end = || btfparse::Error::new(ErrorKind::EOF, "read past the end");
        buffer.copy_from_slice(bytes.ok_or_else(past_end)?);
        Ok(())
    }
}

impl KernelTypes {
    pub fn load() -> Result<Self> {
        let bytes = std::fs::read(PATH).map_err(|error| {
            anyhow!(
                "cannot read {PATH}: {error}; pgstrace needs Linux 5.10 or later, built with \
                 CONFIG_DEBUG_INFO_BTF"
            )
        })?;
        let types = TypeInformation::new(&Bytes(bytes));
        Ok(Self(types.map_err(|error| {
            anyhow!("cannot parse {PATH}: {error:?}")
        })?))
    }

    /// `path` may name nested members, as in `f_path.dentry`. Anonymous ones are looked through.
    pub fn offset(&self, structure: &str, path: &str) -> Result<u32> {
        match self.0.offset_of(self.id(structure)?, path) {
            Ok((_, Offset::ByteOffset(offset))) => Ok(offset),
            _ => bail!("this kernel's struct {structure} has no member {path}"),
        }
    }

    pub fn size(&self, structure: &str) -> Result<u32> {
        let size = self.0.size_of(self.id(structure)?);
        Ok(size.map_err(|error| anyhow!("{error:?}"))?.try_into()?)
    }

    /// The struct that each argument of a tracepoint points to. `None` for other arguments.
    pub fn tracepoint_arguments(&self, name: &str) -> Result<Vec<Option<String>>> {
        let types = self.0.get();
        let pointee = |id: u32| match types.get(&id)? {
            TypeVariant::Ptr(pointer) => types.get(pointer.tid()),
            _ => None,
        };
        let id = self.0.id_of(&format!("btf_trace_{name}"));
        let prototype = match id.and_then(|id| types.get(&id)) {
            Some(TypeVariant::Typedef(it)) => pointee(*it.tid()),
            _ => None,
        };
        let Some(TypeVariant::FuncProto(prototype)) = prototype else {
            bail!("this kernel has no tracepoint {name}");
        };
        // The first is the tracepoint's own context.
        let arguments = prototype.parameter_list().iter().skip(1);
        let names = arguments.map(|argument| match pointee(argument.tid())? {
            TypeVariant::Struct(it) => it.name().clone(),
            _ => None,
        });
        Ok(names.collect())
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Result<u32> {
        let value = || {
            let TypeVariant::Enum(it) = self.0.get().get(&self.0.id_of(enumeration)?)? else {
                return None;
            };
            let found = it.named_value_list().iter().find(|it| it.name == name)?;
            match found.value {
                Integer32Value::Signed(value) => value.try_into().ok(),
                Integer32Value::Unsigned(value) => Some(value),
            }
        };
        value().with_context(|| format!("this kernel's enum {enumeration} has no {name}"))
    }

    /// A function or variable can share a struct's name and hide it from the index.
    fn id(&self, structure: &str) -> Result<u32> {
        let types = self.0.get();
        let is_it = |id: &u32| match types.get(id) {
            Some(TypeVariant::Struct(it)) => it.name().as_deref() == Some(structure),
            _ => false,
        };
        let indexed = self.0.id_of(structure).into_iter();
        let found = indexed.chain(types.keys().copied()).find(is_it);
        found.with_context(|| format!("this kernel has no struct {structure}"))
    }
}

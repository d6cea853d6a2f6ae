//! The running kernel's description of its own structs.

use anyhow::{Context, Result, anyhow, bail};
use btfparse::{ErrorKind, Offset, Readable, TypeInformation, TypeVariant};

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

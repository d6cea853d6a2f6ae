//! The running kernel's description of its own structs.
//!
//! Types are decoded only when asked for. The libraries decode all 150,000 first, which would take
//! most of the time and the memory that a trace needs to start.

use anyhow::{Context, Result, anyhow};
use rustc_hash::FxHashMap;

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Kind(u32);

impl Kind {
    const POINTER: Self = Self(2);
    const STRUCT: Self = Self(4);
    const UNION: Self = Self(5);
    const ENUM: Self = Self(6);
    const TYPEDEF: Self = Self(8);
    const PROTOTYPE: Self = Self(13);

    /// How many 32-bit words follow a type's three-word header: a fixed number, and a number per
    /// item.
    fn trailing_words(self) -> Option<(usize, usize)> {
        Some(match self.0 {
            1 | 14 | 17 => (1, 0),
            3 => (3, 0),
            4 | 5 | 15 | 19 => (0, 3),
            6 | 13 => (0, 2),
            2 | 7..=12 | 16 | 18 => (0, 0),
            _ => return None,
        })
    }

    /// A typedef, a qualifier or a tag.
    fn is_alias(self) -> bool {
        matches!(self.0, 8..=11 | 18)
    }
}

#[derive(Clone, Copy)]
struct Type<'a> {
    kind: Kind,
    name: u32,
    size_or_target: u32,
    /// Members, enumerators or parameters.
    items: &'a [u32],
}

impl<'a> Type<'a> {
    /// The first type in `words`, and what follows it.
    fn split(words: &'a [u32]) -> Option<(Self, &'a [u32])> {
        let (&[name, info, size_or_target], rest) = words.split_first_chunk()?;
        let kind = Kind(info >> 24 & 0x7f);
        let (once, each) = kind.trailing_words()?;
        let (items, rest) = rest.split_at_checked(once + each * (info & 0xff_ffff) as usize)?;
        let this = Self {
            kind,
            name,
            size_or_target,
            items,
        };
        Some((this, rest))
    }
}

pub struct KernelTypes {
    words: Vec<u32>,
    strings: Vec<u8>,
    /// Where each type starts, from id 1 on.
    starts: Vec<usize>,
    ids: FxHashMap<(Kind, Vec<u8>), u32>,
}

impl KernelTypes {
    pub fn load() -> Result<Self> {
        let bytes = std::fs::read(PATH).map_err(|error| {
            anyhow!(
                "cannot read {PATH}: {error}; pgstrace needs Linux 5.10 or later, built with \
                 CONFIG_DEBUG_INFO_BTF"
            )
        })?;
        Self::index(&bytes).with_context(|| {
            format!("{PATH} is in a form that pgstrace does not know; upgrade pgstrace")
        })
    }

    pub fn index(bytes: &[u8]) -> Option<Self> {
        let words = |bytes: &[u8]| -> Vec<u32> {
            let chunks = bytes.as_chunks().0.iter();
            chunks.map(|chunk| u32::from_ne_bytes(*chunk)).collect()
        };
        let header = words(bytes.get(..24)?);
        let section = |at: usize| {
            let rest = bytes.get(header[1] as usize + header[at] as usize..)?;
            rest.get(..header[at + 1] as usize)
        };
        let mut types = Self {
            words: words(section(2)?),
            strings: section(4)?.to_vec(),
            starts: Vec::new(),
            ids: FxHashMap::default(),
        };
        let mut rest = &types.words[..];
        while !rest.is_empty() {
            types.starts.push(types.words.len() - rest.len());
            let found;
            (found, rest) = Type::split(rest)?;
            if matches!(found.kind, Kind::STRUCT | Kind::ENUM | Kind::TYPEDEF) {
                let key = (found.kind, types.name(found.name).to_vec());
                types.ids.entry(key).or_insert(types.starts.len() as u32);
            }
        }
        Some(types)
    }

    fn name(&self, at: u32) -> &[u8] {
        let rest = self.strings.get(at as usize..).unwrap_or_default();
        &rest[..memchr::memchr(0, rest).unwrap_or(0)]
    }

    /// The type with this id, after following any typedefs and qualifiers.
    fn get(&self, mut id: u32) -> Option<Type<'_>> {
        loop {
            let start = *self.starts.get(id.checked_sub(1)? as usize)?;
            let (found, _) = Type::split(&self.words[start..])?;
            if !found.kind.is_alias() {
                return Some(found);
            }
            id = found.size_or_target;
        }
    }

    fn named(&self, kind: Kind, name: &str) -> Option<Type<'_>> {
        self.get(*self.ids.get(&(kind, name.into()))?)
    }

    fn structure(&self, name: &str) -> Result<Type<'_>> {
        let found = self.named(Kind::STRUCT, name);
        found.with_context(|| format!("this kernel has no struct {name}"))
    }

    /// A member's type and offset. The search goes into anonymous structs and unions.
    fn member(&self, of: Type<'_>, name: &str) -> Option<(Type<'_>, u32)> {
        let is_composite = matches!(of.kind, Kind::STRUCT | Kind::UNION);
        let mut members = is_composite.then_some(of.items)?.as_chunks().0.iter();
        members.find_map(|&[own_name, id, bits]| {
            // The high byte is a bit field's width.
            let (own, offset) = (self.get(id)?, (bits >> 24 == 0).then_some(bits / 8)?);
            match self.name(own_name) {
                b"" => self
                    .member(own, name)
                    .map(|(found, within)| (found, offset + within)),
                own_name => (own_name == name.as_bytes()).then_some((own, offset)),
            }
        })
    }

    /// `path` may name nested members, as in `f_path.dentry`.
    pub fn offset(&self, structure: &str, path: &str) -> Result<u32> {
        let step = |(outer, sum), name| {
            self.member(outer, name)
                .map(|(found, offset)| (found, sum + offset))
        };
        let found = (path.split('.')).try_fold((self.structure(structure)?, 0), step);
        let missing = || format!("this kernel's struct {structure} has no member {path}");
        Ok(found.with_context(missing)?.1)
    }

    pub fn size(&self, structure: &str) -> Result<u32> {
        Ok(self.structure(structure)?.size_or_target)
    }

    fn pointee(&self, pointer: Type<'_>, kind: Kind) -> Option<Type<'_>> {
        let target = (pointer.kind == Kind::POINTER).then_some(pointer.size_or_target)?;
        self.get(target).filter(|pointee| pointee.kind == kind)
    }

    /// The struct that each argument of a tracepoint points to. `None` for other arguments.
    pub fn tracepoint_arguments(&self, name: &str) -> Result<Vec<Option<String>>> {
        let pointer = self.named(Kind::TYPEDEF, &format!("btf_trace_{name}"));
        let prototype = pointer.and_then(|pointer| self.pointee(pointer, Kind::PROTOTYPE));
        let prototype =
            prototype.with_context(|| format!("this kernel has no tracepoint {name}"))?;
        // The first is the tracepoint's own context.
        let arguments = prototype.items.as_chunks().0.iter().skip(1);
        let names = arguments.map(|&[_, id]| {
            let structure = self.pointee(self.get(id)?, Kind::STRUCT)?;
            String::from_utf8(self.name(structure.name).into()).ok()
        });
        Ok(names.collect())
    }

    pub fn enumerator(&self, enumeration: &str, name: &str) -> Result<u32> {
        let items = self
            .named(Kind::ENUM, enumeration)
            .map(|enumeration| enumeration.items);
        let mut items = items.unwrap_or_default().as_chunks().0.iter();
        let found = items.find(|[own_name, _]| self.name(*own_name) == name.as_bytes());
        let missing = || format!("this kernel's enum {enumeration} has no {name}");
        Ok(found.with_context(missing)?[1])
    }
}

#[cfg(test)]
impl KernelTypes {
    /// Each global function, and whether it takes and returns only integers.
    pub fn global_functions(&self) -> Vec<(String, bool)> {
        let functions = self.starts.iter().filter_map(|&start| {
            const GLOBAL_FUNCTION: u32 = 12 << 24 | 1;
            (self.words[start + 1] == GLOBAL_FUNCTION).then_some(())?;
            let (function, _) = Type::split(&self.words[start..])?;
            let prototype = self.get(function.size_or_target)?;
            let arguments = prototype.items.iter().skip(1).step_by(2);
            let mut all = arguments.chain([&prototype.size_or_target]);
            let is_plain = all.all(|&id| self.get(id).is_some_and(|found| found.kind == Kind(1)));
            Some((
                String::from_utf8_lossy(self.name(function.name)).into(),
                is_plain,
            ))
        });
        functions.collect()
    }
}

#[cfg(test)]
mod tests {
    use btfparse::{ErrorKind, Offset, Readable, TypeInformation};

    use super::*;

    struct Bytes(Vec<u8>);

    impl Readable for Bytes {
        fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
            let bytes = self.0.get(offset as usize..offset as usize + buffer.len());
            let past_end = || btfparse::Error::new(ErrorKind::EOF, "read past the end");
            buffer.copy_from_slice(bytes.ok_or_else(past_end)?);
            Ok(())
        }
    }

    #[test]
    fn offsets_are_those_that_another_reader_finds() {
        let ours = KernelTypes::load().unwrap();
        let theirs = TypeInformation::new(&Bytes(std::fs::read(PATH).unwrap())).unwrap();
        for (structure, path) in [
            ("task_struct", "tgid"),
            ("task_struct", "se.exec_start"),
            ("files_struct", "fdt"),
            ("dentry", "d_name.name"),
            ("dentry", "d_name.len"),
        ] {
            let id = theirs.id_of(structure).unwrap();
            let offset = Offset::ByteOffset(ours.offset(structure, path).unwrap());
            assert_eq!(offset, theirs.offset_of(id, path).unwrap().1, "{path}");
            let size = ours.size(structure).unwrap() as usize;
            assert_eq!(size, theirs.size_of(id).unwrap());
        }
        let arguments = ours.tracepoint_arguments("sys_enter").unwrap();
        assert_eq!(arguments, [Some("pt_regs".into()), None]);
        assert_eq!(ours.enumerator("pid_type", "PIDTYPE_TGID").unwrap(), 1);
    }

    #[test]
    fn what_is_missing_or_cut_is_an_error() {
        let types = KernelTypes::load().unwrap();
        let error = types.offset("task_struct", "tgid.none").unwrap_err();
        assert!(error.to_string().contains("no member tgid.none"));
        assert!(types.size("none").is_err() && types.tracepoint_arguments("none").is_err());
        let bytes = std::fs::read(PATH).unwrap();
        assert!(
            [0, 23, bytes.len() / 2]
                .iter()
                .all(|&length| KernelTypes::index(&bytes[..length]).is_none())
        );
    }
}

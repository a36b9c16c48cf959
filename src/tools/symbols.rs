//! From a guest address to its file and function.

use std::cell::OnceCell;
use std::path::Path;
use std::{fmt, fs};

use crate::address::GuestAddr;
use crate::guest::image::{self, ElfImage};
use crate::linux::Image;

/// Where a file's first byte is linked, and its functions.
type Contents = (GuestAddr, Vec<image::Function>);

/// Each file is read when it is first needed.
pub struct Symbols {
    images: Vec<(Image, OnceCell<Option<Contents>>)>,
}

pub struct Place<'a> {
    address: GuestAddr,
    file: &'a Path,
    /// The address in the file's own terms, which is what addr2line takes.
    linked_address: GuestAddr,
    pub function: Option<Function<'a>>,
}

pub struct Function<'a> {
    name: &'a str,
    pub start: GuestAddr,
}

impl Symbols {
    pub fn new(images: Vec<Image>) -> Self {
        Self { images: images.into_iter().map(|image| (image, OnceCell::new())).collect() }
    }

    pub fn locate(&self, address: GuestAddr) -> Option<Place<'_>> {
        let (image, contents) =
            self.images.iter().find(|(image, _)| image.range.contains(&address))?;
        let (base, functions) = contents.get_or_init(|| read(&image.path)).as_ref()?;
        let linked_address = *base + (address - image.range.start);
        let function = image::function_at(functions, linked_address).map(|function| Function {
            name: &function.name,
            start: address + (function.range.start - linked_address),
        });
        Some(Place { address, file: &image.path, linked_address, function })
    }
}

fn read(path: &Path) -> Option<Contents> {
    let bytes = fs::read(path).ok()?;
    ElfImage::parse(&bytes).ok().map(|image| (image.base, image.functions))
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(Function { name, start }) = &self.function {
            let name = format!("{:#}", rustc_demangle::demangle(name));
            write!(f, "{}+{:#x}  ", name.escape_debug(), self.address - *start)?;
        }
        write!(f, "({} {})", self.file.to_string_lossy().escape_debug(), self.linked_address)
    }
}

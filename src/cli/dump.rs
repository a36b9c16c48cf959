//! `dbt dump`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use super::failure::Failure;
use super::options::TranslationOptions;
use crate::address::GuestAddr;
use crate::guest::branch::INSTRUCTION_BYTES;
use crate::guest::image::ElfImage;
use crate::host::{Backend, NativeBackend, arm64, x64};
use crate::tools::dump;
use crate::translate::{CodeSource, Translator};

/// Show a function's guest code, IR, register allocation and host code
#[derive(clap::Args)]
pub struct Args {
    /// An AArch64 program or library
    program: PathBuf,

    /// A function's name, or an address such as 0x400580 [default: the entry point]
    #[arg(value_name = "SYMBOL|ADDRESS")]
    start: Option<String>,

    /// The machine to make code for
    #[arg(long, value_name = "HOST", default_value = NativeBackend::NAME)]
    #[arg(value_parser = [arm64::Backend::NAME, x64::Backend::NAME])]
    host: String,

    #[command(flatten)]
    translation: TranslationOptions,
}

impl Args {
    pub fn execute(self) -> Result<(), Failure> {
        if self.host == arm64::Backend::NAME {
            self.dump::<arm64::Backend>()
        } else {
            self.dump::<x64::Backend>()
        }
    }

    fn dump<B: Backend>(self) -> Result<(), Failure> {
        let file = self.program.to_string_lossy().escape_debug().to_string();
        let bytes = std::fs::read(&self.program).map_err(Failure::about(&file))?;
        let image = ElfImage::parse(&bytes).map_err(Failure::about(&file))?;
        let entry = find(&image, self.start.as_deref()).map_err(Failure::about(&file))?;
        let mut translator =
            Translator::<B>::new(&self.translation.into()).map_err(Failure::new)?;
        let mut out = BufWriter::new(io::stdout().lock());
        dump::write(&mut out, &mut translator, &image, entry)?;
        Ok(out.flush()?)
    }
}

fn find(image: &ElfImage, start: Option<&str>) -> Result<GuestAddr, String> {
    let address = match start.map(|start| (start, start.strip_prefix("0x"))) {
        None => image.entry,
        Some((text, Some(digits))) => GuestAddr(
            u64::from_str_radix(digits, 16).map_err(|_| format!("{text:?} is not an address"))?,
        ),
        Some((name, None)) => {
            let is_named = |symbol: &str| {
                symbol == name || format!("{:#}", rustc_demangle::demangle(symbol)) == name
            };
            let function = image.functions.iter().find(|function| is_named(&function.name));
            function.ok_or_else(|| format!("no function is named {name:?}"))?.range.start
        }
    };
    let is_code = address.0.is_multiple_of(INSTRUCTION_BYTES) && image.word(address).is_some();
    if is_code { Ok(address) } else { Err(format!("no instruction starts at {address}")) }
}

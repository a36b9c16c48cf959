//! Finds the stored code of an image that the guest has mapped.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::account::{self, Account};
use super::assembly::Assembly;
use super::code::Header;
use super::folder::{self, Folder};
use super::image::{Image, Known, Role};
use super::name::Name;
use super::notes::Notes;
use super::stamp::{self, Purpose, Stamp};
use super::sys::{CodeFile, StoredCode};
use super::text::Text;
use super::trust::Exposure;
use super::{Building, Store};
use crate::address::GuestAddr;

/// How exactly the store knows when a file was last used.
const USE_RESOLUTION: Duration = Duration::from_secs(3600);
/// Under a limit on the address space, stored code takes up no more than this fraction of it.
const SHARE_OF_LIMIT: u64 = 128;
const MOST_BORROWED_BYTES: u64 = 32 << 20;

/// The run's own store, open for one use.
pub(super) struct Home {
    pub folder: Folder,
    pub notes: Notes,
    pub is_writable: bool,
}

/// What a run does with a file of code that has no binding for its CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfUnbound {
    /// It links the regions that serve it in its own memory.
    Borrow,
    Leave,
}

/// The stores that are open while an image is attached.
struct Stores {
    home: Option<Home>,
    shared: Option<Folder>,
    /// The notes of the shared store, which serve if there is no other.
    shared_notes: Notes,
}

impl Stores {
    fn notes(&self) -> &Notes {
        self.home.as_ref().map_or(&self.shared_notes, |home| &home.notes)
    }
}

impl Store {
    pub(super) fn home(&self) -> Option<Home> {
        let folder = self.places().home.as_ref()?.open().ok()?;
        let is_writable = self.settings.may_write && folder.is_own;
        Some(Home { notes: Notes::open(&folder, is_writable), is_writable, folder })
    }

    fn open_stores(&self) -> Stores {
        let home = self.home();
        let shared = self.places().shared.as_ref().and_then(|path| Folder::open(path).ok());
        let alone = shared.as_ref().filter(|_| home.is_none());
        let shared_notes = alone.map(|folder| Notes::open(folder, false)).unwrap_or_default();
        Stores { home, shared, shared_notes }
    }

    /// Gives the image of a text that the guest has at `start`, unless the store has no use for it.
    pub fn attach(&mut self, text: &Text, start: GuestAddr) -> Option<Image> {
        let (stores, segment) = (self.open_stores(), text.segment);
        if stores.home.is_none() && stores.shared.is_none() && self.places().layer().is_none() {
            return None;
        }
        let identity = text.identify(stores.notes()).ok()?;
        let (range, name) =
            (start..start + segment.bytes, self.code_name(&segment, identity.digest));
        let known = Known { range, segment, identity, name, path: String::new() };
        let mut image = self.search(&stores, known)?;
        if image.code.is_none() {
            image.known.path = text.path();
        }
        Some(image)
    }

    /// Looks again for the code of a text that is still mapped.
    pub fn attach_again(&mut self, known: Known) -> Option<Image> {
        self.search(&self.open_stores(), known)
    }

    /// The images for which the run's own store has code that the run has not tried.
    pub fn outdated<'a>(&self, images: impl Iterator<Item = &'a Image>) -> Vec<Known> {
        let Some(Ok(folder)) = self.places().home.as_ref().map(|home| home.open()) else {
            return Vec::new();
        };
        let is_outdated = |image: &&Image| {
            let header = Header::in_folder(&folder, image.known.name);
            header.is_some_and(|header| Some(header.checksum) != image.tried)
        };
        images.filter(is_outdated).map(|image| image.known.clone()).collect()
    }

    fn search(&mut self, stores: &Stores, known: Known) -> Option<Image> {
        let is_learner = stores.home.as_ref().is_some_and(|home| home.is_writable);
        let mut image = Image::new(known, if is_learner { Role::Learner } else { Role::Reader });
        let limit = || getrlimit(Resource::As).current.map_or(u64::MAX, |all| all / SHARE_OF_LIMIT);
        let room = *self.room.get_or_insert_with(limit);
        let found = self.find_code(stores, &mut image, room);
        // If there is code that this run cannot have, what it would learn is known already.
        found.inspect_err(|error| self.settings.report_refusal(error)).ok()?;
        self.room = Some(room - image.code.as_ref().map_or(0, StoredCode::bytes));
        (image.code.is_some() || is_learner).then_some(image)
    }

    /// Gives back the room that an image's code took up.
    pub(super) fn release(&mut self, image: &Image) {
        self.room = self.room.map(|room| room + image.code.as_ref().map_or(0, StoredCode::bytes));
    }

    /// Looks in the run's own store, then in a shared one, and then in the prepared layer.
    fn find_code(&self, stores: &Stores, image: &mut Image, room: u64) -> io::Result<()> {
        if let Some(home) = &stores.home {
            self.load(&home.folder, &home.notes, image, room, IfUnbound::Borrow)?;
        }
        if image.code.is_some() || image.role == Role::Recounter {
            return Ok(());
        }
        // Code from elsewhere is never added to, so the run learns only if there is none.
        let (role, tried) = (image.role, image.tried);
        image.role = Role::Reader;
        if let Some(shared) = &stores.shared {
            self.load(shared, stores.notes(), image, room, IfUnbound::Leave)?;
        }
        if image.code.is_none() {
            image.code = self.load_prepared(&image.known, room);
        }
        image.role = if image.code.is_some() { Role::Reader } else { role };
        image.tried = tried;
        Ok(())
    }

    fn load_prepared(&self, known: &Known, room: u64) -> Option<StoredCode> {
        let layer = self.places().layer()?;
        let place = layer.find(known.name).filter(|place| place.end - place.start <= room)?;
        let header = Header::read(&layer.file, place.start, known.name)?;
        let binding = header.binding_for(self.cpu()).filter(|_| self.is_fit(&header))?;
        let code = known.code_file(place, header, binding);
        let load = if self.copies_code { CodeFile::copy } else { CodeFile::map_constant };
        load(&code, &layer.file).ok()
    }

    /// Whether a file's code keeps all that the guest needs.
    pub(super) fn is_fit(&self, header: &Header) -> bool {
        header.guarantees().contains(self.needs)
    }

    /// Gives the image its code from one folder. It is no error if there is none, or it is damaged.
    fn load(
        &self,
        folder: &Folder,
        notes: &Notes,
        image: &mut Image,
        room: u64,
        if_unbound: IfUnbound,
    ) -> io::Result<()> {
        let name = image.known.name;
        let (file, metadata) = match folder.read(name) {
            Err(error) if Exposure::is_cause_of(&error) => return Err(error),
            Err(_) => return Ok(()),
            Ok(found) => found,
        };
        let Some(header) = Header::read(&file, 0, name) else { return Ok(()) };
        let (mut account, is_learner) = (Account::read(notes, name), image.is_learning());
        let may_build = is_learner && self.settings.building != Building::Never;
        if may_build && account.take_recount() && account.write(notes, name).is_ok() {
            image.role = Role::Recounter;
            return Ok(());
        }
        image.tried = Some(header.checksum);
        let may_borrow = if_unbound == IfUnbound::Borrow && is_worth_borrowing(&header, &metadata);
        let binding = header.binding_for(self.cpu());
        if !self.is_fit(&header) || binding.is_none() && !may_borrow {
            return Ok(());
        } else if metadata.len() > room {
            return Err(ErrorKind::OutOfMemory.into());
        }

        let is_sealed = |stamp| account.is_sealed_with(stamp).then_some(());
        let seal = Stamp::recall(&file, &metadata, Purpose::Seal, is_sealed);
        let loaded = match binding {
            // A file is mapped only if it has a seal. Any other is copied and checked, which also
            // keeps the run safe where a server can take the file away.
            Some(binding) => {
                let source = image.known.code_file(0..metadata.len(), header, binding);
                let mapped = (seal.is_ok() && !self.copies_code).then(|| source.map(&file).ok());
                mapped.flatten().map_or_else(|| source.copy(&file), Ok)
            }
            None => self.borrow(&file, image),
        };
        match loaded {
            Ok(code) => image.code = Some(code),
            Err(error) if error.kind() != ErrorKind::InvalidData => return Err(error),
            Err(_) if is_learner => return folder.remove(name),
            Err(_) => return Ok(()),
        }
        let is_marked = is_learner && is_use_overdue(&metadata);
        let new_seal = if is_marked {
            mark_used(folder, name, &file, &metadata)
        } else {
            seal.err().flatten()
        };
        if let Some(stamp) = new_seal {
            account.seal(stamp);
            // A seal only saves work.
            let _ = account.write(notes, name);
        }
        Ok(())
    }

    /// Takes the regions that serve this CPU from a file that was built for others. The run counts
    /// the time as lost, so that it orders the build that gives the file a binding for it.
    fn borrow(&self, file: &File, image: &mut Image) -> io::Result<StoredCode> {
        let name = image.known.name;
        let assembly = Assembly::parse(folder::read_all(file)?, name, self.cpu());
        let linked = assembly.ok_or(ErrorKind::InvalidData)?.without_other_cpus().finish();
        let header = Header::of_whole(&linked, name).expect("it has just been made");
        image.losses.add_repeated(account::loss_by_borrowing(linked.len() as u64));
        image.known.code_file(0..linked.len() as u64, header, 0).copy_of(&linked)
    }
}

/// Borrowing takes time for all of a file, and saves it only for what the run uses. That is little
/// of a file that was built from guesses, and may be little of a very large one.
fn is_worth_borrowing(header: &Header, file: &Metadata) -> bool {
    !header.is_guessed() && file.len() <= MOST_BORROWED_BYTES
}

/// Whether a file's atime, by which the store is pruned, is too far behind.
fn is_use_overdue(file: &Metadata) -> bool {
    Duration::from_secs(file.atime().max(0) as u64) + USE_RESOLUTION < stamp::now()
}

/// Marks a whole file of code and its profile as used. That changes the file's stamp, so this gives
/// the new one to seal it with, unless the file has been written to meanwhile.
fn mark_used(folder: &Folder, name: Name, file: &File, before: &Metadata) -> Option<Stamp> {
    [name.profile(), name].into_iter().for_each(|name| folder.mark_used(name));
    let now = file.metadata().ok().filter(|now| now.modified().ok() == before.modified().ok())?;
    Stamp::sound(file, &now, Purpose::Seal)
}

//! Rows for time that is no code's, such as `[all threads blocked]`.

use super::{
    Frame, FrameKind, Function, Library, LibraryKind, Location, NameQuality, Profile, Root, Stack,
    StackId, Thread, ThreadId,
};

impl Thread {
    /// The id and the process id of what stands for no thread, as the kernel's idle task has.
    pub const NONE: u32 = 0;
}

impl Profile {
    /// Adds a stack of one frame, whose function and library are called `label`.
    pub(crate) fn add_label(&mut self, label: &str) -> StackId {
        let names = NameQuality::Symbols;
        let library = Library { names, ..Library::new(label, LibraryKind::Unsampled, None) };
        let library = self.libraries.push(library);
        let function =
            Function { library, symbol: Some(label.into()), file: None, line: 0, address: None };
        let function = self.functions.push(function);
        let location = Location { function, file: None, line: 0, inlined_into: None };
        self.frame_locations.push(Some(self.locations.push(location)));
        let frame = self.frames.push(Frame { library, address: 0, kind: FrameKind::Interrupted });
        self.stacks.push(Stack { parent: Root::Unchecked.stack(), frame })
    }

    /// Adds the thread for such rows.
    pub(crate) fn add_no_thread(&mut self) -> ThreadId {
        let (pid, name) = (Thread::NONE, "[no thread]".to_owned());
        self.threads.push(Thread { pid, tid: pid, process: name.clone(), name })
    }
}

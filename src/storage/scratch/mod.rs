//! What does not fit in memory: files without a name, and sorting and tables on top of them.

pub(crate) mod sort;
pub(crate) mod table;
pub(crate) mod work_files;

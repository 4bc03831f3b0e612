//! Compiled shaders, kept on disk from one run to the next. wgpu offers that on Vulkan.
//!
//! A cache only saves time, so one that cannot be read or written is passed over.

use std::io::Write;
use std::path::{Path, PathBuf};

/// Each number of inputs or columns adds shaders, and a driver drops none. Past this size the cache starts anew.
const MOST_BYTES: usize = 32 << 20;

pub(super) struct Cache {
    pub pipelines: wgpu::PipelineCache,
    path: PathBuf,
}

impl Cache {
    pub fn open(adapter: &wgpu::Adapter, device: &wgpu::Device) -> Option<Self> {
        let name = wgpu::util::pipeline_cache_key(&adapter.get_info())
            .filter(|_| device.features().contains(wgpu::Features::PIPELINE_CACHE))?;
        let path = dirs::cache_dir()?.join("dualgp").join(name);
        let data = read(&path);
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data: data.as_deref(), fallback: true };
        // SAFETY: the checksum shows that these are the bytes that `save` had from `get_data`, and wgpu itself
        // refuses those of another device or driver.
        Some(Self { pipelines: unsafe { device.create_pipeline_cache(&descriptor) }, path })
    }

    pub fn save(&self) {
        if let Some(Err(error)) = self.pipelines.get_data().map(|data| write(&self.path, &data)) {
            log::debug!("the shaders were not cached in {}: {error}", self.path.display());
        }
    }
}

/// The file is the data, followed by its CRC-32.
fn read(path: &Path) -> Option<Vec<u8>> {
    let file = std::fs::read(path).ok().filter(|file| file.len() <= MOST_BYTES)?;
    let (data, checksum) = file.split_last_chunk()?;
    (crc32fast::hash(data).to_le_bytes() == *checksum).then(|| data.to_vec())
}

fn write(path: &Path, data: &[u8]) -> std::io::Result<()> {
    if read(path).is_some_and(|known| known.len() == data.len()) {
        return Ok(());
    }
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut file = atomic_write_file::AtomicWriteFile::open(path)?;
    file.write_all(data)?;
    file.write_all(&crc32fast::hash(data).to_le_bytes())?;
    file.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_cache_never_reaches_the_driver() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new folder/cache");
        assert_eq!(read(&path), None);
        write(&path, b"machine code").unwrap();
        assert_eq!(read(&path).unwrap(), b"machine code");
        let whole = std::fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                std::fs::write(&path, damaged).unwrap();
                assert_eq!(read(&path), None);
            }
        }
    }
}

//! A GPU's buffer, on a device made of host memory.

use std::sync::Mutex;

use super::*;

const BASE: u64 = 0x7f00_0000;

/// A GPU with room for one buffer.
struct FakeDevice {
    memory: Arc<Mutex<Vec<u8>>>,
}

fn index(address: u64) -> usize {
    (address - BASE).try_into().unwrap()
}

impl Device for FakeDevice {
    fn make_current(&self) -> Result<(), GpuError> {
        Ok(())
    }

    fn allocate(&self, size: usize) -> Result<u64, GpuError> {
        self.memory.lock().unwrap().resize(size, 0);
        Ok(BASE)
    }

    unsafe fn free(&self, address: u64) -> Result<(), GpuError> {
        self.memory.lock().unwrap().truncate(index(address));
        Ok(())
    }

    unsafe fn store(&self, address: u64, bytes: &[u8]) -> Result<(), GpuError> {
        self.memory.lock().unwrap()[index(address)..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    unsafe fn load(&self, address: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        bytes.copy_from_slice(&self.memory.lock().unwrap()[index(address)..][..bytes.len()]);
        Ok(())
    }

    fn export_dmabuf(&self, _: u64, _: usize, _: DmabufMapping) -> Result<Dmabuf, GpuError> {
        Err(GpuError::Failed("host memory has no dma-buf".into()))
    }
}

#[test]
fn a_buffer_takes_whole_pages_keeps_to_its_size_and_is_freed() {
    let memory = Arc::new(Mutex::default());
    let gpu = Arc::new(Gpu {
        device: Box::new(FakeDevice { memory: memory.clone() }),
        vendor: Vendor::Amd,
        ordinal: 0,
    });
    assert_eq!(gpu.allocate(usize::MAX).err(), Some(GpuError::OutOfMemory));
    let mut buffer = gpu.allocate(100).unwrap();
    assert_eq!(memory.lock().unwrap().len(), GPU_PAGE_SIZE);

    buffer.store(98, &[1, 2]).unwrap();
    let mut last = [9; 3];
    assert_eq!((buffer.load(97, &mut last), last), (Ok(()), [0, 1, 2]));
    assert!(buffer.store(99, &[1, 2]).is_err());
    assert!(buffer.load(100, &mut [0]).is_err());
    assert!(buffer.load(usize::MAX, &mut [0]).is_err());

    std::thread::spawn(|| drop(buffer)).join().unwrap();
    assert_eq!(memory.lock().unwrap().len(), 0);
}

#[test]
fn a_gpu_that_gives_no_address_matters_only_if_it_may_be_ours() {
    let lost = GpuError::Failed("lost".into());
    let address_of =
        |ordinal| if ordinal == 1 { Err(lost.clone()) } else { Ok(format!("0000:0{ordinal}:00.0")) };
    let among = |count, pci| find_ordinal(count, address_of, pci, |_| true);
    assert_eq!(among(3, "0000:02:00.0"), Ok(2));
    assert_eq!(among(3, "0000:01:00.0"), Err(lost.clone()));
    assert_eq!(among(1, "0000:01:00.0"), Err(GpuError::NotVisible { visible: 1 }));
    assert_eq!(among(0, "0000:01:00.0"), Err(GpuError::NoGpu));
}

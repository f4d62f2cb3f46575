//! Blobs with a shape and an element type.

use std::fs::{self, File};

use bytemuck::{Pod, Zeroable};
use nearwire::{Array, ElementType, Typed};

use crate::*;

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable, Typed)]
#[repr(C)]
struct Point {
    position: [f32; 3],
    colour: u16,
    _gap: u16,
}

fn echoed_array(worker: &mut Worker, array: Array) -> Array {
    echoed(worker, array.into()).array().unwrap()
}

#[test]
fn arrays_of_any_shape_cross_in_place() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    for shape in [&[480, 640, 3][..], &[], &[0], &[3, 0, 2], &[1, 2, 1, 2, 1, 2]] {
        let mut array = worker.pool().array::<u32>(shape).unwrap();
        let expected: Vec<_> = (1..=shape.iter().product::<usize>() as u32).collect();
        array.copy_from_slice(&expected);
        let array = echoed_array(&mut worker, array.freeze());
        assert_eq!((array.shape(), array.element_type()), (shape, &ElementType::of::<u32>()));
        assert!(array.values::<u32>().unwrap() == expected);
        let in_blob = &array.blob().bytes().unwrap()[array.header_bytes()..];
        assert_eq!(array.bytes().unwrap().as_ptr_range(), in_blob.as_ptr_range());
    }
}

#[tokio::test]
async fn an_async_array_waits_for_the_budget_and_then_crosses() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    worker.domain().set_blob_budget(MIB).unwrap();
    let (pool, first) = (worker.pool(), worker.pool().allocate(MIB).unwrap());
    let (array, ()) = tokio::join!(pool.array_async::<u16>(&[512, 768]), async {
        tokio::task::yield_now().await;
        drop(first);
    });
    let mut array = array.unwrap();
    array.fill(7);
    let array = echoed_array(&mut worker, array.freeze());
    assert_eq!(array.shape(), [512, 768]);
    assert!(array.values::<u16>().unwrap() == vec![7; 512 * 768]);
    assert_says(pool.array_async::<u8>(&[1; 65]).await.unwrap_err(), &["65 dimensions"]);
}

#[test]
fn structs_cross_and_another_type_or_byte_order_is_refused_by_name() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    let point = Point { position: [1.0, 2.0, 3.0], colour: 7, _gap: 0 };
    let mut points = worker.pool().array::<Point>(&[2]).unwrap();
    points.fill(point);
    let points = echoed_array(&mut worker, points.freeze());
    assert_eq!(points.values::<Point>().unwrap(), [point; 2]);
    let descr = "[('position', '<f4', (3,)), ('colour', '<u2'), ('', '|V2')]";
    assert_says(points.values::<f32>().unwrap_err(), &[descr, "cannot be read as float32"]);

    let swapped = ElementType::from_numpy("'>f4'").unwrap();
    let swapped = worker.pool().allocate_array(&swapped, &[2]).unwrap().freeze();
    let error = swapped.values::<f32>().unwrap_err();
    assert!(matches!(error, Error::WrongElementType { .. }));
    assert_says(error, &[">f4", "float32"]);

    let mut complex = worker.pool().allocate_array(&ElementType::COMPLEX64, &[3]).unwrap();
    complex.plain_slice_mut().unwrap().fill([1.0_f32, -1.0]);
    let complex = echoed_array(&mut worker, complex.freeze());
    assert_eq!(complex.plain_slice::<[f32; 2]>().unwrap(), [[1.0, -1.0]; 3]);
}

#[test]
fn the_elements_have_the_pool_s_alignment_and_count_against_its_budget() {
    let stage = Stage::new();
    let domain = stage.domain();
    domain.set_blob_budget(4 * MIB).unwrap();
    let worker = stage.open("worker");
    for align_bytes in [1, 64, 256, 4096] {
        let array = worker.pool().align(align_bytes).array::<u8>(&[10]).unwrap().freeze();
        let elements = array.blob().array().unwrap().bytes().unwrap().as_ptr();
        assert!(elements.addr().is_multiple_of(align_bytes.max(64)));
    }
    for align_bytes in [0, 100, usize::MAX] {
        let error = worker.pool().align(align_bytes).array::<u8>(&[10]).unwrap_err();
        assert!(matches!(error, Error::InvalidAlignment { .. }), "{error}");
    }
    let error = worker.pool().array::<f64>(&[1024, 1024]).unwrap_err();
    assert!(matches!(error, Error::OverBudget { .. }), "{error}");
    assert_says(
        worker.pool().array::<f64>(&[usize::MAX / 8]).unwrap_err(),
        &["larger than memory"],
    );
}

#[test]
fn a_npy_file_is_an_array_whose_header_is_read_alone() {
    let stage = Stage::new();
    let (_echo, mut worker) = (start_echo(&stage), stage.open("worker"));
    let path = stage.folder().join("ones.npy");
    let mut ones = worker.pool().array::<f64>(&[300, 200]).unwrap();
    ones.fill(1.0);
    let ones = ones.freeze();
    fs::write(&path, ones.blob().bytes().unwrap()).unwrap();
    let backing = Backing::file(&path).unwrap();
    let array = echoed(&mut worker, backing.blob()).array().unwrap();
    assert!(array.values::<f64>().unwrap() == [1.0; 60_000]);

    // Reading past the header would now fail.
    let blob = echoed(&mut worker, backing.blob());
    File::options().write(true).open(&path).unwrap().set_len(ones.header_bytes() as u64).unwrap();
    assert!(blob.is_array());
    assert_eq!(blob.array().unwrap().shape(), [300, 200]);
    assert_says(blob.array().unwrap().bytes().unwrap_err(), &["has been cut"]);
}

#[test]
fn another_blob_or_a_part_of_an_array_is_refused_with_the_cause() {
    let stage = Stage::new();
    let pool = stage.open("worker").pool();
    let custom = Backing::custom("gpu", 100, b"", []).unwrap().blob();
    for blob in [pool.copy(b"").unwrap(), filled(&pool, 1000, 0x93), custom] {
        assert!(!blob.is_array() && blob.array().is_err());
    }
    let whole = Blob::from(pool.array::<u16>(&[100]).unwrap().freeze());
    assert_says(whole.slice(..200).unwrap().array().unwrap_err(), &["need 200 bytes", "has 72"]);
}

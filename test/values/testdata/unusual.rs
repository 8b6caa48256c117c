use std::{collections::HashMap, convert::Infallible, ffi::CStr, hint::black_box, num::NonZeroU128, rc::Rc, sync::Arc};

struct Sized { len: usize }
impl std::hash::BuildHasher for Sized {
    type Hasher = std::collections::hash_map::DefaultHasher;
    fn build_hasher(&self) -> Self::Hasher { black_box(self.len); Default::default() }
}

#[inline(never)]
fn variants(r: &Result<u32, Infallible>, id: &Option<NonZeroU128>) { black_box((r, id)); }

#[inline(never)]
fn shared(key: &Rc<str>, ports: &Arc<[u16]>, name: &CStr, map: &HashMap<u8, u8, Sized>) { black_box((key, ports, name, map)); }

fn main() {
    variants(&Ok(21), &NonZeroU128::new(1 << 64));
    variants(&Ok(0), &None);
    let mut map = HashMap::with_hasher(Sized { len: 99 });
    map.insert(1, 1);
    shared(&"billing".into(), &vec![80, 443].into(), CStr::from_bytes_with_nul(b"eth0\0").unwrap(), &map);
}

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt::Debug;
use std::rc::Rc;

// For numbers and plain strings, Debug writes JSON.

fn list<C: ?Sized>(c: &C, want: String) {
    std::hint::black_box(c);
    println!("{{\"c\":{want}}}");
}

fn find<C, K, V: Debug>(c: &C, key: &K, want: Option<&V>, n: usize) {
    std::hint::black_box((c, key));
    println!("{{\"at\":{},\"n\":{n}}}", want.map_or("null".into(), |v| format!("{v:?}")));
}

fn entries<K: Debug + Ord, V: Debug>(all: impl IntoIterator<Item = (K, V)>) -> String {
    let sorted: BTreeMap<K, V> = all.into_iter().collect();
    let parts: Vec<_> = sorted.iter().map(|(k, v)| format!("{{\"key\":{k:?},\"value\":{v:?}}}")).collect();
    format!("{{\"len\":{},\"entries\":[{}]}}", parts.len(), parts.join(","))
}

fn items<T: Debug>(all: impl IntoIterator<Item = T>) -> String {
    let parts: Vec<_> = all.into_iter().collect();
    format!("{{\"len\":{},\"items\":{parts:?}}}", parts.len())
}

fn text(n: usize) -> String {
    "k".repeat(n % 3 * 11) + &n.to_string()
}

macro_rules! check_map {
    ($map:ident, $size:expr, $next:expr, $key:expr, $value:expr) => {{
        let mut c = $map::new();
        for i in 0..$size {
            c.insert($key($next() % (2 * $size)), $value(i));
        }
        for _ in 0..$size / 3 {
            c.remove(&$key($next() % (2 * $size)));
        }
        list(&c, entries(&c));
        for _ in 0..5 {
            let key = $key($next() % (2 * $size + 1));
            find(&c, &key, c.get(&key), c.len());
        }
    }};
}

trait Shape {
    fn area(&self) -> u128;
}

struct Square {
    side: u8,
}

struct Huge {
    area: u128,
}

impl Shape for Square {
    fn area(&self) -> u128 {
        (self.side * self.side).into()
    }
}

impl Shape for Huge {
    fn area(&self) -> u128 {
        self.area
    }
}

fn main() {
    let mut state = 1u64;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize
    };
    for size in [0, 1, 3, 7, 12, 70, 400] {
        check_map!(HashMap, size, next, |n| n as i16 - 20, text);
        check_map!(HashMap, size, next, text, |n| n as u8);
        check_map!(BTreeMap, size, next, |n| n as i16 - 20, text);
        check_map!(BTreeMap, size, next, text, |n| n as u64);

        let tree: BTreeSet<_> = (0..size).map(|_| text(next() % 500)).collect();
        list(&tree, items(&tree));
        find(&tree, &text(size), tree.get(&text(size)), tree.len());
        let hashed: HashSet<_> = tree.iter().cloned().collect();
        list(&hashed, items(&tree));
        find(&hashed, &text(size), hashed.get(&text(size)), hashed.len());

        let mut ring = VecDeque::new();
        for i in 0..size {
            if next() % 2 == 0 { ring.push_back(i as u32) } else { ring.push_front(i as u32) }
        }
        list(&ring, items(&ring));
        for i in [0, size / 2, size] {
            find(&ring, &i, ring.get(i), ring.len());
        }
    }

    let square = r#"{"type":"containers::Square","value":{"side":3}}"#;
    list::<dyn Shape>(&Square { side: 3 }, square.into());
    let boxed: Box<dyn Shape + Send> = Box::new(Square { side: 3 });
    list(&boxed, square.into());
    let shared: Rc<dyn Shape> = Rc::new(Huge { area: 9 });
    list(&shared, r#"{"type":"containers::Huge","value":{"area":9}}"#.into());
    assert_eq!(boxed.area(), shared.area());
}

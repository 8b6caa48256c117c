use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

trait Shape {
    fn area(&self) -> u32;
}

struct Square {
    side: u32,
}

impl Shape for Square {
    fn area(&self) -> u32 {
        self.side * self.side
    }
}

impl Shape for u32 {
    fn area(&self) -> u32 {
        *self
    }
}

fn everyday(wait: Duration, ip: IpAddr, peer: SocketAddr) {
    std::hint::black_box((wait, ip, peer));
}

fn moment(at: SystemTime) {
    std::hint::black_box(at);
}

fn measure(shape: &dyn Shape) -> u32 {
    shape.area()
}

fn main() {
    everyday(Duration::from_millis(1500), "10.0.0.1".parse().unwrap(), "[::1]:80".parse().unwrap());
    moment(SystemTime::UNIX_EPOCH + Duration::from_millis(1700000000250));
    measure(&Square { side: 3 });
    measure(&5);
}

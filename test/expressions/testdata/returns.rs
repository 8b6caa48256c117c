fn say(line: u32) -> i32 {
    println!("{{\"line\":{line}}}");
    -22
}

fn exit_early(n: u32) -> i32 {
    if n == 0 {
        return say(line!());
    }
    let outer = n.to_string();
    if n < 3 {
        let inner = vec![n];
        if inner.len() == outer.len() && n == 1 {
            say(line!() + 1);
            return 5;
        }
    }
    say(line!())
}

fn exit_match(n: u32) -> i32 {
    match n {
        0 => say(line!()),
        1 => say(line!()),
        _ => say(line!()),
    }
}

fn main() {
    for n in 0..4 {
        exit_early(n);
        exit_match(n);
    }
}

//! Keeps the module mapped even if Envoy closes it, since a thread's destructors may yet run its code.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}

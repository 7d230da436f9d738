//! Links the install of Reprise that REPRISE_PREFIX names.

fn main() {
    let prefix = std::env::var("REPRISE_PREFIX").expect("REPRISE_PREFIX must name an install");
    println!("cargo:rerun-if-env-changed=REPRISE_PREFIX");
    println!("cargo:rustc-link-search=native={prefix}/lib");
    println!("cargo:rustc-link-lib=reprise-c");
    println!("cargo:rustc-link-arg=-Wl,-rpath,{prefix}/lib");
}

//! Tells a frame's kind of code from its name, so that folded text gets the same colours as a recording.

use super::{
    BLOCKED, FrameKind, KERNEL_SIDE, LOST, NO_FAULT, RUNNABLE, SampleType, TRUNCATED, UNSAMPLED,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    Native,
    Kernel,
    Go,
    Java,
    JavaScript,
    Python,
    Ruby,
    Php,
    Perl,
    /// Generated code of any other runtime.
    Jit,
    /// It stands for frames or samples that are missing.
    Missing,
    Blocked,
    Runnable,
}

impl Category {
    pub const ALL: [Self; 13] = [
        Self::Native,
        Self::Kernel,
        Self::Go,
        Self::Java,
        Self::JavaScript,
        Self::Python,
        Self::Ruby,
        Self::Php,
        Self::Perl,
        Self::Jit,
        Self::Missing,
        Self::Blocked,
        Self::Runnable,
    ];

    /// `name` has no suffix such as `_[k]`. A script's function reads `name (file)`.
    pub fn of(name: &str, kind: FrameKind) -> Self {
        let script = name.split_once(" (").filter(|_| name.ends_with(')'));
        let file = script.map(|(_, file)| file);
        match (name, kind, file) {
            (TRUNCATED | LOST | UNSAMPLED | NO_FAULT | "[unknown]", ..) => Self::Missing,
            (BLOCKED, ..) => Self::Blocked,
            (RUNNABLE, ..) => Self::Runnable,
            (KERNEL_SIDE, ..) | (_, FrameKind::Kernel, _) => Self::Kernel,
            ("[python]", ..) => Self::Python,
            ("[ruby]", ..) => Self::Ruby,
            ("[php]", ..) => Self::Php,
            ("[perl]", ..) => Self::Perl,
            ("[java]", ..) => Self::Java,
            (_, _, Some(file)) if file.contains(".py") || file.starts_with("<frozen ") => {
                Self::Python
            }
            (_, _, Some(file)) if has_extension(file, &["rb", "erb", "rake"]) => Self::Ruby,
            (_, _, Some(file)) if has_extension(file, &["php", "phtml", "inc"]) => Self::Php,
            (_, _, Some(file)) if has_extension(file, &["pl", "pm"]) => Self::Perl,
            (_, _, Some(file)) if has_extension(file, &["go"]) => Self::Go,
            (_, _, Some(file)) if has_extension(file, &["java", "kt", "scala"]) => Self::Java,
            (_, FrameKind::Jit, Some(_)) => Self::JavaScript,
            (_, FrameKind::Jit, None) if name.contains('.') => Self::Java,
            (_, FrameKind::Jit, None) => Self::Jit,
            (_, _, Some("internal)")) => Self::Php,
            _ if is_method_of_constant(name, '#') => Self::Ruby,
            (_, _, None) if is_method_of_constant(name, '.') => Self::Ruby,
            (_, _, None) if is_go(name) => Self::Go,
            _ => Self::Native,
        }
    }

    /// For a legend.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Kernel => "kernel",
            Self::Go => "Go",
            Self::Java => "Java",
            Self::JavaScript => "JavaScript",
            Self::Python => "Python",
            Self::Ruby => "Ruby",
            Self::Php => "PHP",
            Self::Perl => "Perl",
            Self::Jit => "JIT",
            Self::Missing => "missing",
            Self::Blocked => "blocked",
            Self::Runnable => "runnable",
        }
    }

    /// The red, green and blue that all views share. A view may vary the shade by the name.
    /// Only CPU time has warm native code, so that no other profile is taken for it.
    pub fn color(self, of: &SampleType) -> [u8; 3] {
        match self {
            Self::Native if of.is_off_cpu() => [105, 175, 240],
            Self::Native if of.is_wall() => [215, 205, 175],
            Self::Native if of.is_memory() => [150, 225, 175],
            Self::Native if of.is_probe() => [215, 185, 220],
            Self::Kernel if of.is_off_cpu() || of.is_wall() => [180, 195, 220],
            Self::Native => [240, 150, 70],
            Self::Kernel => [110, 175, 245],
            Self::Go => [80, 205, 205],
            Self::Java => [115, 205, 110],
            Self::JavaScript => [230, 210, 70],
            Self::Python => [190, 155, 240],
            Self::Ruby => [240, 120, 125],
            Self::Php => [200, 175, 135],
            Self::Perl => [235, 150, 205],
            Self::Jit => [175, 205, 120],
            Self::Missing => [160, 160, 160],
            Self::Blocked => [90, 150, 240],
            Self::Runnable => [245, 90, 70],
        }
    }
}

/// `file` may end in a line number, as in `main.go:7`.
fn has_extension(file: &str, extensions: &[&str]) -> bool {
    let (_, end) = file.rsplit_once('.').unwrap_or_default();
    extensions.contains(&end.split([':', ')']).next().unwrap_or_default())
}

/// Whether a C compiler's clone, such as `f.part.0` or `f.cold`, goes on like this after its first dot.
fn is_clone_suffix(suffix: &str) -> bool {
    const CLONES: [&str; 9] = [
        "cold",
        "constprop",
        "isra",
        "llvm",
        "localalias",
        "lto_priv",
        "part",
        "plt",
        "resolver",
    ];
    CLONES.contains(&suffix.split('.').next().unwrap_or_default())
}

/// A Ruby method that is written in C has no file. It reads `Array#each` or `File.read`.
fn is_method_of_constant(name: &str, separator: char) -> bool {
    let is_constant = |word: &str| {
        word.starts_with(char::is_uppercase)
            && word.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    name.split_once(separator).is_some_and(|(owner, method)| {
        owner.split("::").all(is_constant)
            && !method.starts_with(|c: char| c.is_ascii_digit())
            && !is_clone_suffix(method)
            && !method.contains("+0x")
    })
}

/// A Go function reads `path/package.Name`. A C compiler's clones and addresses in files, such as
/// `libc.so.6+0x10`, have dots too.
fn is_go(name: &str) -> bool {
    let (_, function) = name.rsplit_once('/').unwrap_or(("", name));
    let Some((package, rest)) = function.split_once('.') else {
        return false;
    };
    let is_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '%');
    (!package.is_empty() && package.chars().all(is_word))
        && rest.starts_with(|c: char| c.is_alphabetic() || c == '(')
        && !is_clone_suffix(rest)
        && !name.starts_with("_GLOBAL__")
        && !name.contains("+0x")
        && !name.contains("::")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_tell_their_language() {
        use {Category::*, FrameKind::User};
        for (name, kind, category) in [
            ("std::vector<int>::size", User, Native),
            ("deflate.part.0", User, Native),
            ("libc.so.6+0x271d0", User, Native),
            ("[libc.so.6]", User, Native),
            ("_GLOBAL__sub_I_a.cpp", User, Native),
            ("python3.11", User, Native),
            ("net/http.(*conn).serve", User, Go),
            ("main.main", User, Go),
            ("main.main (/app/main.go:7)", User, Go),
            ("a.B.f (B.java:7)", FrameKind::Jit, Java),
            ("A.f (/app/a.py)", User, Python),
            ("A#f (/app/a.rb:3)", User, Ruby),
            ("A::B#f (/usr/bin/app)", User, Ruby),
            ("Integer#/", User, Ruby),
            ("File.read", User, Ruby),
            ("PyObject_Call.part.0", User, Native),
            ("Util.so+0xaae0", User, Native),
            ("A::f::{lambda()#1}", User, Native),
            ("example.com/App.Run", User, Go),
            ("A::f (/app/a.php)", User, Php),
            ("usort (internal)", User, Php),
            ("A::f (/app/A.pm)", User, Perl),
            ("f (/app/a.js)", FrameKind::Jit, JavaScript),
            ("java.util.HashMap.get", FrameKind::Jit, Java),
            ("[jit]", FrameKind::Jit, Jit),
            ("vfs_read.cold", FrameKind::Kernel, Kernel),
            (TRUNCATED, User, Missing),
        ] {
            assert_eq!(Category::of(name, kind), category, "{name}");
        }
    }
}

# shellcheck shell=bash
# Set-up steps for the other scripts, which source this file from the top of the checkout.
#
# A script may be run by root, by a user who can use sudo, or through sudo. In each case Rust and
# target/ belong to whoever owns the checkout, and only what needs root gets it.

fail() {
	printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2
	exit 2
}

as_root() {
	if ((EUID == 0)); then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		fail "root is needed to run: $*" "run this script as root, or install sudo"
	fi
}

if ((EUID == 0)) && [[ ${SUDO_UID:-0} != 0 && $(stat -c %u .) == "$SUDO_UID" ]]; then
	HOME=$(getent passwd "$SUDO_UID" | cut -d: -f6)
	as_builder() { setpriv --reuid "$SUDO_UID" --regid "$SUDO_GID" --init-groups "$@"; }
else
	as_builder() { "$@"; }
fi
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

# Installs those of the given Debian packages that are missing.
need_packages() {
	if ! command -v apt-get >/dev/null; then
		echo "warning: no apt-get here; install the equivalents of these yourself: $*" >&2
		return
	fi
	local package missing=()
	for package; do
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
			missing+=("$package")
	done
	((${#missing[@]})) || return 0
	# One broken source fails the update, though the others may well have the packages.
	as_root apt-get update -qq || true
	# A machine that has just booted is often busy with its own upgrades.
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
		-o DPkg::Lock::Timeout=300 "${missing[@]}" </dev/null
}

# Those of another origin will do.
need_java_and_node() {
	command -v javac >/dev/null || need_packages openjdk-17-jdk-headless
	command -v node >/dev/null || need_packages nodejs
}

# usage: need_python_packages DIRECTORY NAME==VERSION...
# Installs them in a virtual environment.
need_python_packages() {
	[[ -x $1/bin/pip ]] || as_builder /usr/bin/python3 -m venv "$1"
	as_builder "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# Installs the pinned tools that build, check and test the HTML page, in web/node_modules.
need_web_packages() {
	command -v node >/dev/null || need_packages nodejs
	local installed=web/node_modules/.installed-lock.json
	! cmp -s web/package-lock.json "$installed" || return 0
	command -v npm >/dev/null || need_packages npm
	(cd web && as_builder npm ci --loglevel error </dev/null) &&
		as_builder cp web/package-lock.json "$installed"
}

runtimes_directory=$(realpath -m "${EBPROF_RUNTIMES:-target/runtimes}")

# usage: need_runtime PACKAGE VERSION
# Installs it from conda-forge in $runtimes_directory/PACKAGE-VERSION.
need_runtime() {
	local prefix=$runtimes_directory/$1-$2
	# This record is written once the package's files are in place.
	! compgen -G "$prefix/conda-meta/$1-$2.*.json" >/dev/null || return 0
	command -v micromamba >/dev/null ||
		fail "micromamba is needed to install $1 $2" "install micromamba, and put it on the PATH"
	as_builder micromamba create --yes --quiet --prefix "$prefix" \
		--override-channels --channel conda-forge "$1=$2" </dev/null
}

perf_package() {
	if grep -qs '^ID.*ubuntu' /etc/os-release; then
		echo "linux-tools-$(uname -r)"
	else
		echo linux-perf
	fi
}

rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

rust_is_recent() {
	local found
	found=$(as_builder cargo --version 2>/dev/null | cut -d' ' -f2) || return
	printf '%s\n' "$rust_version" "$found" | sort -C -V
}

# Provides a recent enough Rust, and the C compiler that it links with. An older default toolchain
# stays the default.
need_rust() {
	if ! command -v cc >/dev/null || [[ ! -e /usr/include/stdio.h ]]; then
		need_packages gcc libc6-dev
	fi
	rust_is_recent && return
	# The distribution's cargo may be hiding rustup's.
	PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
	rust_is_recent && return
	if ! command -v rustup >/dev/null; then
		need_packages ca-certificates curl
		curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs |
			as_builder sh -s -- -y --profile minimal --default-toolchain "$rust_version" ||
			fail "cannot install Rust" "install Rust $rust_version or later from https://rustup.rs"
		hash -r
	fi
	export RUSTUP_TOOLCHAIN=$rust_version
	rust_is_recent || as_builder rustup toolchain install --profile minimal "$rust_version"
}

# usage: place_files COMMAND PROGRAM
# Runs `COMMAND MODE DIRECTORY FILE...` for all that belongs under a prefix.
place_files() {
	"$1" 755 bin "$2"
	"$1" 644 share/man/man1 man/*.1
	"$1" 644 share/bash-completion/completions completions/ebprof.bash
	"$1" 644 share/zsh/site-functions completions/_ebprof
	"$1" 644 share/fish/vendor_completions.d completions/ebprof.fish
}

# Prints the directories in which a user may have commands, one a line. sudo replaces PATH and HOME,
# so those of the user who ran it are looked up.
command_directories() {
	local home homes=("$HOME") path=$PATH
	if [[ ${SUDO_USER:-} ]]; then
		homes+=("$(getent passwd "$SUDO_USER" | cut -d: -f6 || true)")
		path+=:$(timeout 10 runuser -l "$SUDO_USER" -c 'printenv PATH' </dev/null 2>/dev/null |
			tail -n 1 || true)
	fi
	echo "${path//:/$'\n'}"
	for home in "${homes[@]}"; do
		printf '%s\n' "$home"/{.cargo/bin,.local/bin,.nix-profile/bin,bin,go/bin}
	done
}

# usage: link_flamegraph DIRECTORY
# Links `flamegraph` to the ebprof in the directory, unless that would replace or hide a command.
link_flamegraph() {
	local link=$1/flamegraph directory directories other
	[[ $(readlink "$link") != ebprof ]] || return 0
	mapfile -t directories < <(command_directories)
	for directory in "$1" "${directories[@]}"; do
		other=${directory:-.}/flamegraph
		if [[ -L $other || -f $other || ($directory == "$1" && -e $other) ]]; then
			echo "left $other alone; pipe into \`ebprof svg\` in place of \`flamegraph\`" >&2
			return 0
		fi
	done
	ln -sT ebprof "$link" 2>/dev/null || as_root ln -sT ebprof "$link"
	echo "linked $link to ebprof" >&2
}

# usage: build_programs test|bench [CARGO_OPTION...]
# Builds the tests or the benchmark as the builder, and prints the path of each program.
build_programs() {
	local selection=() built
	[[ $1 == bench ]] && selection=(--bench '*')
	built=$(as_builder cargo "$1" "${selection[@]}" "${@:2}" --locked --no-run \
		--message-format json-render-diagnostics) || return
	sed -n 's|.*"executable":"\([^"]*/deps/[^"]*\)".*|\1|p' <<<"$built"
}

# usage: [tests_path=DIRECTORY] run_as_root test|bench [ARGUMENT...]
# The directory is put first on the PATH of the programs, and has no effect on their build.
# They also find it in EBPROF_TEST_BIN.
run_as_root() {
	local kind=$1 programs program status=0
	shift
	mapfile -t programs < <(build_programs "$kind")
	((${#programs[@]})) || fail "cargo built nothing to run" "try \`cargo $kind\` by itself"
	# Workloads are compiled with rustc, and root may have none of its own.
	local path
	path=${tests_path:+$tests_path:}$(as_builder rustc --print sysroot)/bin:$PATH:/usr/sbin:/sbin
	for program in "${programs[@]}"; do
		as_root env -u SUDO_UID -u SUDO_GID -u SUDO_USER PATH="$path" \
			${tests_path:+"EBPROF_TEST_BIN=$tests_path"} "$program" "$@" || status=1
	done
	return "$status"
}

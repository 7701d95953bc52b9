# shellcheck shell=bash
# Boots Debian 12's kernels in QEMU, with programs of this checkout. Source it after setup.sh.

declare -A kernels=([6.1]=linux-image-cloud-amd64 [6.12]=linux-image-6.12-cloud-amd64)
# What /dev/vhost-vsock needs, in the order of loading.
modules=(vhost_iotlb vhost vsock vmw_vsock_virtio_transport_common vhost_vsock)

need_packages binutils busybox-static cpio qemu-system-x86 xz-utils util-linux
need_rust
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
cache=${CARGO_TARGET_DIR:-target}/kernels

# usage: fetch_kernel VERSION
fetch_kernel() {
	[[ -s $cache/$1 && -d $cache/$1-modules ]] && return
	local package
	apt-cache show "${kernels[$1]}" >/dev/null 2>&1 || as_root apt-get update -qq || true
	package=$(apt-cache depends "${kernels[$1]}" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p') || true
	[[ $package ]] || fail "apt has no ${kernels[$1]}" "run this on Debian 12, or put a kernel at $cache/$1"
	(cd "$work" && apt-get download -qq -o APT::Sandbox::User=root "$package")
	local module unpacked=$work/$1
	dpkg-deb --extract "$work/$package"_*.deb "$unpacked"
	as_builder mkdir -p "$cache/$1-modules"
	for module in "${modules[@]}"; do
		find "$unpacked" -name "$module.ko*" -exec xz -dcf {} + |
			as_builder tee "$cache/$1-modules/$module.ko" >/dev/null
	done
	as_builder tee "$cache/$1" <"$unpacked/boot/vmlinuz-${package#linux-image-}" >/dev/null
}

fetch_kernels() {
	local version
	for version in "${!kernels[@]}"; do
		fetch_kernel "$version"
	done
}

# usage: add_program FILE PATH_IN_GUEST
add_program() {
	mkdir -p "$root${2%/*}"
	strip -o "$root$2" "$1"
	local library
	for library in $(ldd "$1" | grep -o '/[^ ]*'); do
		install -D "$library" "$root$library"
	done
}

# usage: make_initramfs test|bench NAME COMMAND WORKLOAD...
# The guest runs COMMAND, and has the test or benchmark NAME as /NAME. It has no compiler, so each
# WORKLOAD gives a source in fixtures/workloads and the flags that it will be asked for with.
make_initramfs() {
	local kind=$1 name=$2 command=$3
	shift 3
	local programs program workload words
	mapfile -t programs < <(build_programs "$kind")
	for program in "${programs[@]}"; do
		[[ $program == */"$name"-* ]] || continue
		add_program "$program" "/$name"
		# It has this path compiled in.
		add_program "${program%/deps/*}/ebprof" "${program%/deps/*}/ebprof"
	done
	install -D "$(command -v busybox)" "$root/bin/busybox"
	# BusyBox's own cannot change the user.
	add_program "$(command -v setpriv)" /bin/setpriv
	mkdir -p "$root"/{dev,proc,sys,tmp,prebuilt}
	for workload in "$@"; do
		read -ra words <<<"$workload"
		gcc "fixtures/workloads/${words[0]}" "${words[@]:1}" -o "$root/prebuilt/$workload"
	done
	cp -r "$cache"/*-modules "$root"
	cat >"$root/init" <<-EOF
		#!/bin/busybox sh
		/bin/busybox --install -s /bin
		export PATH=/bin EBPROF_TEST_PREBUILT=/prebuilt
		mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
		mount -t cgroup2 cgroup /sys/fs/cgroup
		for module in ${modules[*]}; do insmod /\$(uname -r | cut -d. -f1,2)-modules/\$module.ko; done
		echo "Linux \$(uname -r)"
		$command
		poweroff -f
	EOF
	chmod -R a+rX "$root"
	chmod 755 "$root/init"
	chmod 1777 "$root/tmp"
	(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"
}

# usage: emulate SECONDS KERNEL INITRAMFS KERNEL_ARGUMENTS QEMU_OPTION...
# The guest has no network device. It is emulated, because build machines are often virtual themselves.
emulate() {
	timeout --foreground "$1" qemu-system-x86_64 -accel tcg -cpu qemu64 -smp 2 -nodefaults \
		-display none -no-reboot -kernel "$2" -initrd "$3" \
		-append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests $4" "${@:5}" </dev/null
}

# usage: boot VERSION SECONDS
# Leaves the console's text in $work/VERSION.log.
boot() {
	emulate "$2" "$cache/$1" "$work/initramfs" ebprof_test_vm -m 1G -serial "file:$work/$1.log"
}

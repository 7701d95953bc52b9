# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_ebprof_global_optspecs
    string join \n verbose e= l/list p/pid= c/cmd= o/output= f= B= q/quiet no-warnings v k/warnings unsafe as-root debug-dir= debuginfod= debuginfod-timeout= h/help V/version
end

function __fish_ebprof_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_ebprof_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_ebprof_using_subcommand
    set -l cmd (__fish_ebprof_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c ebprof -n "__fish_ebprof_needs_command" -s e -d 'Run this bpftrace program' -r
complete -c ebprof -n "__fish_ebprof_needs_command" -s p -l pid -d 'Sample only this process, with its threads and descendants, and end when it exits' -r
complete -c ebprof -n "__fish_ebprof_needs_command" -s c -l cmd -d 'Start this command, split at spaces, and end when it exits; its PID is `cpid`' -r
complete -c ebprof -n "__fish_ebprof_needs_command" -s o -l output -d 'Write to FILE, whole or not at all [default: stdout]' -r -F
complete -c ebprof -n "__fish_ebprof_needs_command" -s f -d 'How to print' -r -f -a "text\t''
json\t''
folded\t''"
complete -c ebprof -n "__fish_ebprof_needs_command" -s B -d 'When to write what was printed' -r -f -a "line\t''
full\t''
none\t''"
complete -c ebprof -n "__fish_ebprof_needs_command" -l debug-dir -d 'Also look for debug files in DIR: by build ID, by the binary\'s path, or by name; repeatable' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_needs_command" -l debuginfod -d 'Download missing debug files from this server; repeatable [default: those in DEBUGINFOD_URLS]' -r
complete -c ebprof -n "__fish_ebprof_needs_command" -l debuginfod-timeout -d 'Wait for debuginfod no longer than TIME in every 10 minutes [default: 30s]' -r
complete -c ebprof -n "__fish_ebprof_needs_command" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_needs_command" -s l -l list -d 'List the probes that match the operand, such as \'tracepoint:syscalls:*\', or those of the program; with -v, also the fields of tracepoints'
complete -c ebprof -n "__fish_ebprof_needs_command" -s q -l quiet -d 'Leave out the Attaching line'
complete -c ebprof -n "__fish_ebprof_needs_command" -l no-warnings -d 'Leave out warnings'
complete -c ebprof -n "__fish_ebprof_needs_command" -s v -d 'Log what ebprof does on stderr, and say at the end how many samples the kernel counted'
complete -c ebprof -n "__fish_ebprof_needs_command" -s k -l warnings -d 'bpftrace\'s flag for more warnings. ebprof gives all of its own anyway'
complete -c ebprof -n "__fish_ebprof_needs_command" -l unsafe -d 'Allow system(), and the kernel\'s return probe where ebprof\'s own cannot be placed'
complete -c ebprof -n "__fish_ebprof_needs_command" -l as-root -d 'Under sudo, run the command as root, not as the user who ran sudo'
complete -c ebprof -n "__fish_ebprof_needs_command" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c ebprof -n "__fish_ebprof_needs_command" -s V -l version -d 'Print version'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "record" -d 'Sample processes or the machine, and write folded stacks'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "svg" -d 'Sample, or read a profile, and write a flame graph'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "top" -d 'Show the hottest functions live, or those of a saved profile, in the terminal'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "push" -d 'Upload profiles to Pyroscope, or by OTLP'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "agent" -d 'Profile continuously, and push to Pyroscope or by OTLP'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "report" -d 'Print a saved profile\'s hottest functions, callers or call tree'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "diff" -d 'Compare profiles, and exit with 1 on a regression'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "gate" -d 'Run two commands in turns, and exit with 1 if the new one is slower'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "convert" -d 'Write a saved profile in another format'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "doctor" -d 'Say what works on this machine, and how to fix what does not'
complete -c ebprof -n "__fish_ebprof_needs_command" -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -s o -l output -d 'Write to FILE, whole or not at all [default: stdout]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l format -d 'What to write [default: by the extension of -o (.html, .svg, .pprof, .pb.gz, .json), else folded]' -r -f -a "folded\t'One line a stack, for flamegraph.pl and inferno-flamegraph'
html\t'One page for a browser, which ebprof also reads as a profile'
svg\t'A flame graph'
pprof\t'Gzipped protobuf, for pprof and Pyroscope'
speedscope\t'JSON for the speedscope viewer'"
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -s p -l pid -d 'Record these processes, with their threads and their descendants, present and future' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l tid -d 'Record only these threads' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l match -d 'Record the processes, present and future, with REGEX in their command line; repeatable. With another target, only those of that' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l cgroup -d 'Record everything in this cgroup and below it: a directory under /sys/fs/cgroup, or a path or line of /proc/PID/cgroup' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l container -d 'Record everything in this container of Docker, containerd, CRI-O or Podman; the start of its ID is enough' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -s F -l frequency -d 'Samples for each second of CPU time [default: 99]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -s d -l duration -d 'Stop after TIME: 30s, 500ms, 2m, or seconds [default: at Ctrl-C, SIGTERM, or the last target\'s exit]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l probe -d 'Count each time that PROBE fires, such as tracepoint:syscalls:sys_enter_write, uprobe:libc:malloc, kprobe:vfs_read or software:faults:1' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l weight -d 'With --probe, add arg0 to arg5, retval or args.FIELD instead of 1' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l min-block -d 'Leave out waits shorter than TIME, such as 100us, which bounds the cost [default: keep all]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l debug-dir -d 'Also look for debug files in DIR: by build ID, by the binary\'s path, or by name; repeatable' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l debuginfod -d 'Download missing debug files from this server; repeatable [default: those in DEBUGINFOD_URLS]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l debuginfod-timeout -d 'Wait for debuginfod no longer than TIME in every 10 minutes [default: 30s]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l stats -d 'Write where the samples went to FILE, as JSON' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -s q -l quiet -d 'Show no progress and no summary'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -s a -l all -d 'Record the whole machine, as without a target'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l no-children -d 'Leave out the descendants of the processes or the command'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -s U -l user -d 'Show user frames only; the kernel\'s become one [kernel] frame'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -s K -l kernel -d 'Show kernel frames only; user frames become one [user] frame'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l drop-empty -d 'Drop the samples that have no frame on the side asked for, and report how many'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l threads -d 'Add the thread\'s name below the process'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l show-pid -d 'Add the PID to the process\'s name'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l lines -d 'Add the source file and line to each function'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l no-inline -d 'Leave out inlined functions'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l native -d 'Keep an interpreter\'s own C frames among those of its language'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l idle -d 'Keep the samples of idle CPUs'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l off-cpu -d 'Record the time that threads spend blocked, in microseconds, instead of their CPU time; or, of a folded file that is read, say that it holds such time'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l wall -d 'Record all of each thread\'s time, in microseconds: running, [runnable] and [blocked]'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l memory -d 'Record the bytes by which resident memory grows, by the stack that first touches them. This does not show what is still in use'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l as-root -d 'Under sudo, run the command as root, not as the user who ran sudo'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand record" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -s o -l output -d 'Write to FILE, whole or not at all [default: stdout, or flamegraph.svg if that is a terminal]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l title -d 'The graph\'s title [default: what was recorded, for how long and at what rate]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l type -d 'Which sample type of a pprof file to read [default: the file\'s own default, else CPU time, else the last]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l unit -d 'What the counts of a folded file are [default: what its first line says, else samples]' -r -f -a "samples\t''
ns\t''
us\t''
ms\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l map -d 'The map to read from bpftrace\'s text [default: all that have stacks]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l kernel-stack -d 'Which stack in a bpftrace key is the kernel\'s [default: told by its frames]' -r -f -a "first\t''
second\t''
none\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l prints -d 'What counts of a map that bpftrace printed several times [default: told by its counts]' -r -f -a "sum\t''
last\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l event -d 'The event to read from `perf script` text [default: a clock or cycles, else the first]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l max-memory -d 'Refuse a profile that needs more memory than this [default: 1.5GiB]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l focus -d 'Keep only the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l ignore -d 'Drop the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l hide -d 'Remove the matching frames, and keep their weight; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l from -d 'Read from this time on: an offset such as 7s or 1800ms, or a clock time such as 2030-01-31T12:00:00Z or now-5m. In convert and push, a clock time says when the profile began' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l until -d 'Read up to this time, written like --from. In convert and push, a clock time says when the profile ended' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -s p -l pid -d 'Record these processes, with their threads and their descendants, present and future' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l tid -d 'Record only these threads' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l match -d 'Record the processes, present and future, with REGEX in their command line; repeatable. With another target, only those of that' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l cgroup -d 'Record everything in this cgroup and below it: a directory under /sys/fs/cgroup, or a path or line of /proc/PID/cgroup' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l container -d 'Record everything in this container of Docker, containerd, CRI-O or Podman; the start of its ID is enough' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -s F -l frequency -d 'Samples for each second of CPU time [default: 99]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -s d -l duration -d 'Stop after TIME: 30s, 500ms, 2m, or seconds [default: at Ctrl-C, SIGTERM, or the last target\'s exit]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l probe -d 'Count each time that PROBE fires, such as tracepoint:syscalls:sys_enter_write, uprobe:libc:malloc, kprobe:vfs_read or software:faults:1' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l weight -d 'With --probe, add arg0 to arg5, retval or args.FIELD instead of 1' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l min-block -d 'Leave out waits shorter than TIME, such as 100us, which bounds the cost [default: keep all]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l debug-dir -d 'Also look for debug files in DIR: by build ID, by the binary\'s path, or by name; repeatable' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l debuginfod -d 'Download missing debug files from this server; repeatable [default: those in DEBUGINFOD_URLS]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l debuginfod-timeout -d 'Wait for debuginfod no longer than TIME in every 10 minutes [default: 30s]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l stats -d 'Write where the samples went to FILE, as JSON' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l reverse -d 'Merge the stacks from the leaf, so that each function has its callers above it'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l periods -d 'Weigh the samples in `perf script` text by their periods, even if those are not times'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -s q -l quiet -d 'Show no progress and no summary'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -s a -l all -d 'Record the whole machine, as without a target'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l no-children -d 'Leave out the descendants of the processes or the command'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -s U -l user -d 'Show user frames only; the kernel\'s become one [kernel] frame'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -s K -l kernel -d 'Show kernel frames only; user frames become one [user] frame'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l drop-empty -d 'Drop the samples that have no frame on the side asked for, and report how many'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l threads -d 'Add the thread\'s name below the process'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l show-pid -d 'Add the PID to the process\'s name'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l lines -d 'Add the source file and line to each function'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l no-inline -d 'Leave out inlined functions'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l native -d 'Keep an interpreter\'s own C frames among those of its language'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l idle -d 'Keep the samples of idle CPUs'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l off-cpu -d 'Record the time that threads spend blocked, in microseconds, instead of their CPU time; or, of a folded file that is read, say that it holds such time'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l wall -d 'Record all of each thread\'s time, in microseconds: running, [runnable] and [blocked]'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l memory -d 'Record the bytes by which resident memory grows, by the stack that first touches them. This does not show what is still in use'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l as-root -d 'Under sudo, run the command as root, not as the user who ran sudo'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand svg" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l format -d 'What the `s` key saves' -r -f -a "folded\t'One line a stack, for flamegraph.pl and inferno-flamegraph'
html\t'One page for a browser, which ebprof also reads as a profile'
svg\t'A flame graph'
pprof\t'Gzipped protobuf, for pprof and Pyroscope'
speedscope\t'JSON for the speedscope viewer'"
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l type -d 'Which sample type of a pprof file to read [default: the file\'s own default, else CPU time, else the last]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l unit -d 'What the counts of a folded file are [default: what its first line says, else samples]' -r -f -a "samples\t''
ns\t''
us\t''
ms\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l map -d 'The map to read from bpftrace\'s text [default: all that have stacks]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l kernel-stack -d 'Which stack in a bpftrace key is the kernel\'s [default: told by its frames]' -r -f -a "first\t''
second\t''
none\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l prints -d 'What counts of a map that bpftrace printed several times [default: told by its counts]' -r -f -a "sum\t''
last\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l event -d 'The event to read from `perf script` text [default: a clock or cycles, else the first]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l max-memory -d 'Refuse a profile that needs more memory than this [default: 1.5GiB]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l focus -d 'Keep only the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l ignore -d 'Drop the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l hide -d 'Remove the matching frames, and keep their weight; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l from -d 'Read from this time on: an offset such as 7s or 1800ms, or a clock time such as 2030-01-31T12:00:00Z or now-5m. In convert and push, a clock time says when the profile began' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l until -d 'Read up to this time, written like --from. In convert and push, a clock time says when the profile ended' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -s p -l pid -d 'Record these processes, with their threads and their descendants, present and future' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l tid -d 'Record only these threads' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l match -d 'Record the processes, present and future, with REGEX in their command line; repeatable. With another target, only those of that' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l cgroup -d 'Record everything in this cgroup and below it: a directory under /sys/fs/cgroup, or a path or line of /proc/PID/cgroup' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l container -d 'Record everything in this container of Docker, containerd, CRI-O or Podman; the start of its ID is enough' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -s F -l frequency -d 'Samples for each second of CPU time [default: 99]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -s d -l duration -d 'Stop after TIME: 30s, 500ms, 2m, or seconds [default: at Ctrl-C, SIGTERM, or the last target\'s exit]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l probe -d 'Count each time that PROBE fires, such as tracepoint:syscalls:sys_enter_write, uprobe:libc:malloc, kprobe:vfs_read or software:faults:1' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l weight -d 'With --probe, add arg0 to arg5, retval or args.FIELD instead of 1' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l min-block -d 'Leave out waits shorter than TIME, such as 100us, which bounds the cost [default: keep all]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l debug-dir -d 'Also look for debug files in DIR: by build ID, by the binary\'s path, or by name; repeatable' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l debuginfod -d 'Download missing debug files from this server; repeatable [default: those in DEBUGINFOD_URLS]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l debuginfod-timeout -d 'Wait for debuginfod no longer than TIME in every 10 minutes [default: 30s]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l stats -d 'Write where the samples went to FILE, as JSON' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l periods -d 'Weigh the samples in `perf script` text by their periods, even if those are not times'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -s a -l all -d 'Record the whole machine, as without a target'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l no-children -d 'Leave out the descendants of the processes or the command'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -s U -l user -d 'Show user frames only; the kernel\'s become one [kernel] frame'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -s K -l kernel -d 'Show kernel frames only; user frames become one [user] frame'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l drop-empty -d 'Drop the samples that have no frame on the side asked for, and report how many'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l threads -d 'Add the thread\'s name below the process'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l show-pid -d 'Add the PID to the process\'s name'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l lines -d 'Add the source file and line to each function'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l no-inline -d 'Leave out inlined functions'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l native -d 'Keep an interpreter\'s own C frames among those of its language'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l idle -d 'Keep the samples of idle CPUs'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l off-cpu -d 'Record the time that threads spend blocked, in microseconds, instead of their CPU time; or, of a folded file that is read, say that it holds such time'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l wall -d 'Record all of each thread\'s time, in microseconds: running, [runnable] and [blocked]'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l memory -d 'Record the bytes by which resident memory grows, by the stack that first touches them. This does not show what is still in use'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l as-root -d 'Under sudo, run the command as root, not as the user who ran sudo'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand top" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l type -d 'Which sample type of a pprof file to read [default: the file\'s own default, else CPU time, else the last]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l unit -d 'What the counts of a folded file are [default: what its first line says, else samples]' -r -f -a "samples\t''
ns\t''
us\t''
ms\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l map -d 'The map to read from bpftrace\'s text [default: all that have stacks]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l kernel-stack -d 'Which stack in a bpftrace key is the kernel\'s [default: told by its frames]' -r -f -a "first\t''
second\t''
none\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l prints -d 'What counts of a map that bpftrace printed several times [default: told by its counts]' -r -f -a "sum\t''
last\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l event -d 'The event to read from `perf script` text [default: a clock or cycles, else the first]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l max-memory -d 'Refuse a profile that needs more memory than this [default: 1.5GiB]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -s F -l frequency -d 'The rate at which a folded file was sampled [default: what its first line says, else 99]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l focus -d 'Keep only the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l ignore -d 'Drop the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l hide -d 'Remove the matching frames, and keep their weight; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l from -d 'Read from this time on: an offset such as 7s or 1800ms, or a clock time such as 2030-01-31T12:00:00Z or now-5m. In convert and push, a clock time says when the profile began' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l until -d 'Read up to this time, written like --from. In convert and push, a clock time says when the profile ended' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l retries -d 'How often to repeat a request whose failure may pass' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l url -d 'Pyroscope\'s base URL [default: $PYROSCOPE_SERVER_ADDRESS; for a bare --url, else localhost:4040]' -r -f
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l otlp -d 'Send OTLP profiles over HTTP to this base URL, beside or instead of --url [default for a bare --otlp: $OTEL_EXPORTER_OTLP_ENDPOINT, else localhost:4318]' -r -f
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l service -d 'The service to file the profiles under [default: $PYROSCOPE_APPLICATION_NAME, else from the profile]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l label -d 'A label for the profiles, besides those of $PYROSCOPE_LABELS; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l tenant -d 'The tenant, on a server that has several [default: $PYROSCOPE_TENANT_ID]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l auth-user -d 'The user for Basic authentication [default: $PYROSCOPE_BASIC_AUTH_USER]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l password-file -d 'A file with that user\'s password [default: $PYROSCOPE_BASIC_AUTH_PASSWORD holds it]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l token-file -d 'A file with a Bearer token [default: $PYROSCOPE_AUTH_TOKEN holds it]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l ca-cert -d 'A PEM file with the only certificate authorities to trust [default: $SSL_CERT_FILE, else the machine\'s]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l proxy -d 'An HTTP proxy [default: $https_proxy or $http_proxy, subject to $no_proxy]' -r -f
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l timeout -d 'How long one request may take [default: 10s]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l periods -d 'Weigh the samples in `perf script` text by their periods, even if those are not times'
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l off-cpu -d 'A folded file holds time spent blocked, in microseconds unless --unit says otherwise'
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -s q -l quiet -d 'Print only warnings and errors'
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand push" -s h -l help -d 'Print help'
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l config -d 'Read settings and targets from this TOML file, and again at SIGHUP; options override it' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l interval -d 'The length of each profile [default: 15s]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -s F -l frequency -d 'Samples for each second of CPU time [default: 99]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l min-block -d 'Leave out waits shorter than TIME, such as 100us, which bounds the cost [default: keep all]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l output-dir -d 'Write the profiles to DIR as pprof files, beside or instead of pushing them' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l output-dir-max -d 'Delete the oldest of those files beyond SIZE [default: 1GiB]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l queue-max -d 'Keep up to SIZE of profiles while the server is away, then drop the oldest [default: 32MiB]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l queue-dir -d 'Keep those profiles in DIR, so that they survive a restart [default: queue in the service\'s state directory, /var/lib/ebprof]' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l listen -d 'Serve /healthz and /metrics at ADDR, such as 127.0.0.1:9464' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l host-root -d 'Where the host\'s /var and /run are mounted, for the names of containers [default: /]' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l shutdown-timeout -d 'How long delivering the last profiles may take, after SIGTERM or Ctrl-C [default: 10s]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l debug-dir -d 'Also look for debug files in DIR: by build ID, by the binary\'s path, or by name; repeatable' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l debuginfod -d 'Download missing debug files from this server; repeatable [default: those in DEBUGINFOD_URLS]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l debuginfod-timeout -d 'Wait for debuginfod no longer than TIME in every 10 minutes [default: 30s]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -s p -l pid -d 'These processes, with their threads but not their children' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l match -d 'Processes with REGEX in their command line, arguments joined by spaces; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l cgroup -d 'Processes in this cgroup or below it; repeatable' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l container -d 'Containers whose whole name matches, or whose ID starts with these 6 or more digits; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l namespace -d 'Kubernetes namespaces whose whole name matches, or one end with ^ or $; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l pod -d 'Kubernetes pods whose whole name matches, or one end with ^ or $; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l exclude -d 'Leave out processes with REGEX in their command line, from every target; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l url -d 'Pyroscope\'s base URL [default: $PYROSCOPE_SERVER_ADDRESS; for a bare --url, else localhost:4040]' -r -f
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l otlp -d 'Send OTLP profiles over HTTP to this base URL, beside or instead of --url [default for a bare --otlp: $OTEL_EXPORTER_OTLP_ENDPOINT, else localhost:4318]' -r -f
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l service -d 'The service to file the profiles under [default: $PYROSCOPE_APPLICATION_NAME, else from the profile]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l label -d 'A label for the profiles, besides those of $PYROSCOPE_LABELS; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l tenant -d 'The tenant, on a server that has several [default: $PYROSCOPE_TENANT_ID]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l auth-user -d 'The user for Basic authentication [default: $PYROSCOPE_BASIC_AUTH_USER]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l password-file -d 'A file with that user\'s password [default: $PYROSCOPE_BASIC_AUTH_PASSWORD holds it]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l token-file -d 'A file with a Bearer token [default: $PYROSCOPE_AUTH_TOKEN holds it]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l ca-cert -d 'A PEM file with the only certificate authorities to trust [default: $SSL_CERT_FILE, else the machine\'s]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l proxy -d 'An HTTP proxy [default: $https_proxy or $http_proxy, subject to $no_proxy]' -r -f
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l timeout -d 'How long one request may take [default: 10s]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l check -d 'Check the options and the file, and exit'
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l off-cpu -d 'Also record the time that threads spend blocked, as profiles of the type offcpu'
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l wall -d 'Also record all of each thread\'s time, as profiles of the type wall'
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l memory -d 'Also record the growth of resident memory, as profiles of the type memory'
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l no-sample-labels -d 'Leave out the pprof labels of goroutines, each set of which becomes a series'
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l no-queue-dir -d 'Keep them only in memory'
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand agent" -s h -l help -d 'Print help'
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -s o -l output -d 'Write to FILE, whole or not at all [default: stdout]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l format -d 'What to write [default: json if -o ends in .json, else text]' -r -f -a "text\t'A table or a tree'
json\t'The same data for scripts'"
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l callers -d 'Show the tree of callers above the functions that match' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l min-share -d 'Leave out the branches that have less than this share of a tree [default: 1]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l depth -d 'Show at most this many levels of callers or callees; 0 shows all [default: 8 for --callers, all for --tree]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -s n -l limit -d 'Show at most this many rows; 0 shows all [default: 30 in a table, all in a tree]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l sort -d 'What to rank the functions by [default: self; for blocked and wall-clock time, the places that waited]' -r -f -a "self\t'Time in the function itself'
total\t'Time in the function and all that it calls'"
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l type -d 'Which sample type of a pprof file to read [default: the file\'s own default, else CPU time, else the last]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l unit -d 'What the counts of a folded file are [default: what its first line says, else samples]' -r -f -a "samples\t''
ns\t''
us\t''
ms\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l map -d 'The map to read from bpftrace\'s text [default: all that have stacks]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l kernel-stack -d 'Which stack in a bpftrace key is the kernel\'s [default: told by its frames]' -r -f -a "first\t''
second\t''
none\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l prints -d 'What counts of a map that bpftrace printed several times [default: told by its counts]' -r -f -a "sum\t''
last\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l event -d 'The event to read from `perf script` text [default: a clock or cycles, else the first]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l max-memory -d 'Refuse a profile that needs more memory than this [default: 1.5GiB]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -s F -l frequency -d 'The rate at which a folded file was sampled [default: what its first line says, else 99]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l focus -d 'Keep only the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l ignore -d 'Drop the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l hide -d 'Remove the matching frames, and keep their weight; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l from -d 'Read from this time on: an offset such as 7s or 1800ms, or a clock time such as 2030-01-31T12:00:00Z or now-5m. In convert and push, a clock time says when the profile began' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l until -d 'Read up to this time, written like --from. In convert and push, a clock time says when the profile ended' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l tree -d 'Show the call tree from the roots'
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l seconds -d 'Show seconds and cores in a table, as on a terminal'
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l lines -d 'Give each source line a row, if the profile has lines'
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l periods -d 'Weigh the samples in `perf script` text by their periods, even if those are not times'
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l off-cpu -d 'A folded file holds time spent blocked, in microseconds unless --unit says otherwise'
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand report" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l base -d 'Runs before the change; repeat it to allow for the variation between runs' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l new -d 'Runs after the change; repeatable' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l threshold -d 'The least rise that fails, in percentage points; with --absolute, in percent of the base\'s total' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l include -d 'Judge only the functions that match; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l exclude -d 'Do not judge the functions that match, nor blame their callers for them; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l format -d 'What to write [default: by the extension of -o (.md, .json, .svg, .html), else text]' -r -f -a "text\t''
markdown\t''
json\t''
svg\t''
html\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -s o -l output -d 'Write to FILE, whole or not at all [default: stdout]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l type -d 'Which sample type of a pprof file to read [default: the file\'s own default, else CPU time, else the last]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l unit -d 'What the counts of a folded file are [default: what its first line says, else samples]' -r -f -a "samples\t''
ns\t''
us\t''
ms\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l map -d 'The map to read from bpftrace\'s text [default: all that have stacks]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l kernel-stack -d 'Which stack in a bpftrace key is the kernel\'s [default: told by its frames]' -r -f -a "first\t''
second\t''
none\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l prints -d 'What counts of a map that bpftrace printed several times [default: told by its counts]' -r -f -a "sum\t''
last\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l event -d 'The event to read from `perf script` text [default: a clock or cycles, else the first]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l max-memory -d 'Refuse a profile that needs more memory than this [default: 1.5GiB]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l focus -d 'Keep only the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l ignore -d 'Drop the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l hide -d 'Remove the matching frames, and keep their weight; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l from -d 'Read from this time on: an offset such as 7s or 1800ms, or a clock time such as 2030-01-31T12:00:00Z or now-5m. In convert and push, a clock time says when the profile began' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l until -d 'Read up to this time, written like --from. In convert and push, a clock time says when the profile ended' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -s F -l frequency -d 'The rate at which folded files were sampled [default: what their first lines say, else 99]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l absolute -d 'Compare CPU time instead of shares, for a fixed workload'
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l periods -d 'Weigh the samples in `perf script` text by their periods, even if those are not times'
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l off-cpu -d 'Folded files hold time spent blocked, in microseconds unless --unit says otherwise'
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -s q -l quiet -d 'Do not repeat the verdict on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand diff" -s h -l help -d 'Print help'
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l threshold -d 'The least rise in time that fails' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l max-time -d 'Give up after TIME' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l include -d 'Judge only the time under the functions that match; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l exclude -d 'Leave out the time under the functions that match; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -s o -l output -d 'Also write FILE, by its extension: .md, .json, .svg or .html; repeatable' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -s F -l frequency -d 'Samples for each second of CPU time' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l debug-dir -d 'Also look for debug files in DIR: by build ID, by the binary\'s path, or by name; repeatable' -r -f -a "(__fish_complete_directories)"
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l debuginfod -d 'Download missing debug files from this server; repeatable [default: those in DEBUGINFOD_URLS]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l debuginfod-timeout -d 'Wait for debuginfod no longer than TIME in every 10 minutes [default: 30s]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l wall -d 'Judge elapsed time instead of CPU time, for regressions from locks or sleeps'
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l as-root -d 'Under sudo, run the commands as root, not as the user who ran sudo'
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -s q -l quiet -d 'Show no progress'
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand gate" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -s o -l output -d 'Write to FILE, whole or not at all [default: stdout]' -r -F
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l format -d 'What to write [default: by the extension of -o (.html, .svg, .pprof, .pb.gz, .json), else folded]' -r -f -a "folded\t'One line a stack, for flamegraph.pl and inferno-flamegraph'
html\t'One page for a browser, which ebprof also reads as a profile'
svg\t'A flame graph'
pprof\t'Gzipped protobuf, for pprof and Pyroscope'
speedscope\t'JSON for the speedscope viewer'"
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l type -d 'Which sample type of a pprof file to read [default: the file\'s own default, else CPU time, else the last]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l unit -d 'What the counts of a folded file are [default: what its first line says, else samples]' -r -f -a "samples\t''
ns\t''
us\t''
ms\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l map -d 'The map to read from bpftrace\'s text [default: all that have stacks]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l kernel-stack -d 'Which stack in a bpftrace key is the kernel\'s [default: told by its frames]' -r -f -a "first\t''
second\t''
none\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l prints -d 'What counts of a map that bpftrace printed several times [default: told by its counts]' -r -f -a "sum\t''
last\t''"
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l event -d 'The event to read from `perf script` text [default: a clock or cycles, else the first]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l max-memory -d 'Refuse a profile that needs more memory than this [default: 1.5GiB]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -s F -l frequency -d 'The rate at which a folded file was sampled [default: what its first line says, else 99]' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l focus -d 'Keep only the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l ignore -d 'Drop the stacks that have a matching frame; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l hide -d 'Remove the matching frames, and keep their weight; repeatable' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l from -d 'Read from this time on: an offset such as 7s or 1800ms, or a clock time such as 2030-01-31T12:00:00Z or now-5m. In convert and push, a clock time says when the profile began' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l until -d 'Read up to this time, written like --from. In convert and push, a clock time says when the profile ended' -r
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l lines -d 'Add the source file and line to each name, if the profile has them'
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l periods -d 'Weigh the samples in `perf script` text by their periods, even if those are not times'
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l off-cpu -d 'A folded file holds time spent blocked, in microseconds unless --unit says otherwise'
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -s q -l quiet -d 'Do not say which file was written'
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand convert" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c ebprof -n "__fish_ebprof_using_subcommand doctor" -l verbose -d 'Log what ebprof loads, opens and sends, on stderr'
complete -c ebprof -n "__fish_ebprof_using_subcommand doctor" -s h -l help -d 'Print help'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "record" -d 'Sample processes or the machine, and write folded stacks'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "svg" -d 'Sample, or read a profile, and write a flame graph'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "top" -d 'Show the hottest functions live, or those of a saved profile, in the terminal'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "push" -d 'Upload profiles to Pyroscope, or by OTLP'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "agent" -d 'Profile continuously, and push to Pyroscope or by OTLP'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "report" -d 'Print a saved profile\'s hottest functions, callers or call tree'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "diff" -d 'Compare profiles, and exit with 1 on a regression'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "gate" -d 'Run two commands in turns, and exit with 1 if the new one is slower'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "convert" -d 'Write a saved profile in another format'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "doctor" -d 'Say what works on this machine, and how to fix what does not'
complete -c ebprof -n "__fish_ebprof_using_subcommand help; and not __fish_seen_subcommand_from record svg top push agent report diff gate convert doctor help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'

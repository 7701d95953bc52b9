//! The stacks that are captured. Each case has a fixture of its name.

pub struct Case {
    pub name: &'static str,
    /// A shell command. It runs in an empty directory, with `$WORKLOADS` for fixtures/workloads.
    pub build: &'static str,
    /// A command line that runs in the same directory. It is started again if it ends.
    pub run: &'static str,
    /// Frames from the root towards the leaf, as read from the workload's source. Each calls the
    /// next directly, unless `...` stands between them. A name may lack its ` (file)`.
    pub stack: &'static str,
}

const AWKWARD: &str = "gcc -O2 -fomit-frame-pointer -pthread $WORKLOADS/awkward.c -o awkward";
const GO_WORK: &str = "go build -trimpath -ldflags='-s -w' $WORKLOADS/go_work.go";
const SHARES_JAVA: &str = "javac -d . $WORKLOADS/Shares.java";
const NODE_WORK: &str = "cp $WORKLOADS/node_work.js .";
const PHP_WORK: &str = "cp $WORKLOADS/php_work.php .";
const PERL_WORK: &str =
    "cp $WORKLOADS/perl_work.pl . && gcc -O2 -shared -fPIC $WORKLOADS/perl_bridge.c -o bridge.so";
const PYTHON_WORK: &str = "cp $WORKLOADS/python_work.py . && gcc -O2 -shared -fPIC $WORKLOADS/python_bridge.c -o bridge.so \
    && ln -s ${EBPROF_RUNTIMES:-$WORKLOADS/../../target/runtimes} runtimes";
const RUBY_WORK: &str = "cp $WORKLOADS/ruby_work.rb . && gcc -O2 -shared -fPIC -fno-optimize-sibling-calls $WORKLOADS/ruby_bridge.c -o bridge.so \
    && ln -s ${EBPROF_RUNTIMES:-$WORKLOADS/../../target/runtimes} runtimes";

pub const CASES: &[Case] = &[
    Case {
        name: "native_realigned",
        build: AWKWARD,
        run: "./awkward 600 aligned",
        stack: "_start;...;main;repeat;aligned;realigned;leaf",
    },
    Case {
        name: "native_saved_bp",
        build: AWKWARD,
        run: "./awkward 600 prologues",
        stack: "_start;...;main;repeat;prologues;variable;saver",
    },
    Case {
        name: "native_thread",
        build: AWKWARD,
        run: "./awkward 600 thread",
        stack: "repeat;aligned;realigned;leaf",
    },
    Case {
        name: "native_generated",
        build: AWKWARD,
        run: "./awkward 600 mixed",
        stack: "main;repeat;mixed;[generated];callback;[generated];leaf",
    },
    Case {
        name: "signal_handler",
        build: AWKWARD,
        run: "./awkward 600 signals",
        stack: "main;repeat;signals;after_trap;...;handler;leaf",
    },
    Case {
        name: "signal_stack",
        build: AWKWARD,
        run: "./awkward 600 signal_stack",
        stack: "main;repeat;signals;after_trap;...;handler;leaf",
    },
    Case {
        name: "go_goroutine",
        build: GO_WORK,
        run: "./go_work shares 600",
        stack: "runtime.goexit;runtime.main;main.main;main.shares;main.sixty;main.spin",
    },
    Case {
        name: "go_system_stack",
        build: GO_WORK,
        run: "./go_work allocate 600",
        stack: "runtime.goexit;...;runtime.gcBgMarkWorker;runtime.systemstack;...;runtime.gcDrain",
    },
    Case {
        name: "go_stack_growth",
        build: GO_WORK,
        run: "./go_work switches 600",
        stack: "runtime.goexit;...;main.grow;main.grow;runtime.morestack;runtime.newstack",
    },
    Case {
        name: "go_panic",
        build: GO_WORK,
        run: "./go_work switches 600",
        stack: "runtime.goexit;runtime.main;main.main;main.switches;main.fault;main.load;runtime.sigpanic;...;runtime.gopanic",
    },
    Case {
        name: "go_signal_handler",
        build: GO_WORK,
        run: "./go_work switches 600",
        stack: "runtime.goexit;runtime.main;main.main;main.switches;main.fault;main.load;...;runtime.sigtramp;runtime.sigtrampgo",
    },
    Case {
        name: "go_cgo",
        build: "go build -trimpath $WORKLOADS/go_cgo.go",
        run: "./go_cgo",
        stack: "runtime.goexit;runtime.main;main.main;...;c_outer;...;main.goMiddle;...;c_inner;...;main.goLeaf",
    },
    Case {
        name: "hotspot_interpreted",
        build: SHARES_JAVA,
        run: "java -Xint Shares",
        stack: "JavaMain;...;Shares.main;[generated];Shares.round;[generated];Shares.sixty;[generated];Shares.spin",
    },
    Case {
        name: "hotspot_compiled",
        build: SHARES_JAVA,
        run: "java -Xbatch -XX:TieredStopAtLevel=1 -XX:-Inline Shares",
        stack: "JavaMain;...;Shares.main;[generated];Shares.round;[generated];Shares.thirty;[generated];Shares.spin",
    },
    Case {
        name: "hotspot_inlined",
        build: SHARES_JAVA,
        run: "java -Xbatch -XX:+UseG1GC Shares",
        stack: "JavaMain;...;Shares.main;...;Shares.round;Shares.sixty;Shares.spin",
    },
    Case {
        name: "node_interpreted",
        build: NODE_WORK,
        run: "node --no-sparkplug --no-opt node_work.js loop",
        stack: "_start;...;Builtins_InterpreterEntryTrampoline;loop;...;middle;...;inner",
    },
    Case {
        name: "node_inlined",
        build: NODE_WORK,
        run: "node --no-sparkplug node_work.js loop",
        stack: "_start;...;[generated];loop;middle;inner",
    },
    Case {
        name: "node_regexp",
        build: NODE_WORK,
        run: "node --no-sparkplug node_work.js kinds",
        stack: "_start;...;kinds;...;matches;...;[generated];[regexp]",
    },
    Case {
        name: "perl_calls",
        build: PERL_WORK,
        run: "/usr/bin/perl perl_work.pl shares",
        stack: "_start;...;perl_run;...;<main>;main::shares;main::sixty;main::spin",
    },
    Case {
        name: "perl_evals",
        build: PERL_WORK,
        run: "/usr/bin/perl perl_work.pl kinds ./bridge.so",
        stack: "<main>;main::kinds;main::middle;<eval>;main::inner;main::spin",
    },
    Case {
        name: "perl_sort",
        build: PERL_WORK,
        run: "/usr/bin/perl perl_work.pl kinds ./bridge.so",
        stack: "<main>;main::kinds;<sort>;main::last_in_sort;main::inner;main::spin",
    },
    Case {
        name: "perl_wide_names",
        build: PERL_WORK,
        run: "/usr/bin/perl perl_work.pl kinds ./bridge.so",
        stack: "<main>;main::kinds;Größe::計算;main::spin",
    },
    Case {
        name: "perl_thread",
        build: PERL_WORK,
        run: "/usr/bin/perl perl_work.pl threads",
        stack: "start_thread;...;main::in_thread;main::spin",
    },
    Case {
        name: "php_calls",
        build: PHP_WORK,
        run: "/usr/bin/php -n php_work.php shares",
        stack: "_start;...;execute_ex;...;{main};Work\\shares;Work\\sixty;Work\\spin",
    },
    Case {
        name: "php_generators",
        build: PHP_WORK,
        run: "/usr/bin/php -n -d extension=xml php_work.php kinds",
        stack: "{main};Work\\kinds;Work\\outermost;Work\\outer;Work\\middle;\
                Work\\innermost;Work\\spin",
    },
    Case {
        name: "php_through_c",
        build: PHP_WORK,
        run: "/usr/bin/php -n -d extension=xml php_work.php kinds",
        stack: "execute_ex;...;xmlParseChunk;...;execute_ex;...;\
                {main};Work\\kinds;xml_parse;Work\\on_element;Work\\spin",
    },
    Case {
        name: "php_jit",
        build: PHP_WORK,
        run: "/usr/bin/php -n -d zend_extension=opcache -d opcache.enable_cli=1 \
              -d opcache.file_update_protection=0 -d opcache.jit_buffer_size=16M php_work.php shares",
        stack: "_start;...;zend_execute;[generated];{main};Work\\shares;Work\\sixty;Work\\spin",
    },
    Case {
        name: "python_calls",
        build: PYTHON_WORK,
        run: "/usr/bin/python3 python_work.py shares",
        stack: "_start;...;_PyEval_EvalFrameDefault;<module>;...;\
                _PyEval_EvalFrameDefault;shares;sixty;spin",
    },
    Case {
        name: "python_through_c",
        build: PYTHON_WORK,
        run: "/usr/bin/python3 python_work.py kinds ./bridge.so",
        stack: "<module>;...;_PyEval_EvalFrameDefault;kinds;...;call_back;...;\
                _PyEval_EvalFrameDefault;kinds.<locals>.middle;...;call_back;...;\
                _PyEval_EvalFrameDefault;inner;spin",
    },
    Case {
        name: "python_thread",
        build: PYTHON_WORK,
        run: "/usr/bin/python3 python_work.py kinds ./bridge.so",
        stack: "Thread._bootstrap;Thread._bootstrap_inner;Thread.run;...;_PyEval_EvalFrameDefault;in_thread;spin",
    },
    Case {
        name: "python_3_10",
        build: PYTHON_WORK,
        run: "env PYTHONHOME=runtimes/python-3.10 runtimes/python-3.10/bin/python3 python_work.py kinds ./bridge.so",
        stack: "call_back;...;call_back;...;<module>;kinds;middle;inner;spin",
    },
    Case {
        name: "python_free_threaded",
        build: PYTHON_WORK,
        run: "env PYTHONHOME=runtimes/python-freethreading-3.14 runtimes/python-freethreading-3.14/bin/python3 python_work.py threads",
        stack: "Thread._bootstrap_inner;...;Thread.run;...;in_thread;spin",
    },
    Case {
        name: "python_jit",
        build: PYTHON_WORK,
        run: "env PYTHON_JIT=1 runtimes/python-3.14/bin/python3 python_work.py shares",
        stack: "_start;...;<module>;shares;sixty;spin;[generated]",
    },
    Case {
        name: "python_trampolines",
        build: PYTHON_WORK,
        run: "env PYTHONPERFSUPPORT=1 runtimes/python-3.12/bin/python3 python_work.py shares",
        stack: "_start;...;[generated];...;<module>;...;[generated];...;shares;...;[generated];...;sixty;...;[generated];...;spin",
    },
    Case {
        name: "python_wide_names",
        build: PYTHON_WORK,
        run: "/usr/bin/python3 python_work.py kinds ./bridge.so",
        stack: "kinds;...;Größe.__init__;Größe.計算;spin",
    },
    Case {
        name: "ruby_blocks",
        build: RUBY_WORK,
        run: "/usr/bin/ruby --disable-gems ruby_work.rb shares",
        stack: "_start;...;<main>;Object#shares;Shares#run;Shares#sixty;Integer#downto;\
                block in Shares#sixty;Object#work;Range#each;block in Object#work",
    },
    Case {
        name: "ruby_fiber",
        build: RUBY_WORK,
        run: "/usr/bin/ruby --disable-gems ruby_work.rb kinds ./bridge.so",
        stack: "block in Object#kinds;Object#in_fiber;Object#spin",
    },
    Case {
        name: "ruby_defined_method",
        build: RUBY_WORK,
        run: "/usr/bin/ruby --disable-gems ruby_work.rb kinds ./bridge.so",
        stack: "Object#kinds;Outer::Größe#defined;block in <class:Größe>;Object#spin",
    },
    Case {
        name: "ruby_collection",
        build: RUBY_WORK,
        run: "/usr/bin/ruby --disable-gems ruby_work.rb collections ./bridge.so",
        stack: "<main>;Object#collections;Object#collects;GC.start;[gc]",
    },
    Case {
        name: "ruby_yjit",
        build: RUBY_WORK,
        run: "/usr/bin/ruby --disable-gems --yjit ruby_work.rb shares",
        stack: "ruby_run_node;...;rb_vm_exec;...;rb_yield;rb_vm_exec;[generated];...;\
                Shares#thirty;Integer#downto;block in Shares#thirty;Object#work;Range#each",
    },
    Case {
        name: "ruby_3_2_singleton",
        build: RUBY_WORK,
        run: "runtimes/ruby-3.2/bin/ruby --disable-gems ruby_work.rb kinds ./bridge.so",
        stack: "<main>;Object#kinds;Outer::Größe.on_class;Object#spin",
    },
    Case {
        name: "ruby_4_0_thread",
        build: RUBY_WORK,
        run: "runtimes/ruby-4.0/bin/ruby --disable-gems ruby_work.rb kinds ./bridge.so",
        stack: "native_spin;block in Object#kinds;Object#unlocked;Bridge.without_gvl",
    },
];

impl Case {
    /// Whether `names`, root first, include this case's stack.
    pub fn is_in(&self, mut names: &[&str]) -> bool {
        let is_same = |(found, wanted): (&&str, &&str)| {
            let rest = found.strip_prefix(wanted);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" ("))
        };
        self.stack.split(";...;").all(|part| {
            let wanted = Vec::from_iter(part.split(';'));
            let mut windows = names.windows(wanted.len());
            let start = windows.position(|window| window.iter().zip(&wanted).all(is_same));
            start
                .inspect(|start| names = &names[start + wanted.len()..])
                .is_some()
        })
    }
}

#[test]
fn a_stack_must_have_the_names_in_order_and_with_gaps_only_where_allowed() {
    let case = Case {
        stack: "a;b;...;c",
        ..CASES[0]
    };
    assert!(case.is_in(&["a", "b", "c"]) && case.is_in(&["x", "a", "b (b.py)", "x", "c", "x"]));
    for wrong in [
        &["a", "x", "b", "c"][..],
        &["c", "a", "b"],
        &["a", "bb", "c"],
        &[],
    ] {
        assert!(!case.is_in(wrong), "{wrong:?}");
    }
}

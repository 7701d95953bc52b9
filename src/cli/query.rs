//! The options that choose a part of a profile. Every command that reads one has them.

use regex::Regex;

use super::console::say;
use super::time_range::TimeRange;
use crate::analysis::filter::{Action, Filter};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct QueryArgs {
    /// Keep only the stacks that have a matching frame; repeatable
    #[arg(long, value_name = "REGEX")]
    focus: Vec<Regex>,

    /// Drop the stacks that have a matching frame; repeatable
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<Regex>,

    /// Remove the matching frames, and keep their weight; repeatable
    #[arg(long, value_name = "REGEX")]
    hide: Vec<Regex>,

    #[command(flatten)]
    pub times: TimeRange,
}

impl QueryArgs {
    pub fn filter(&self) -> Filter {
        let lists = self.lists().into_iter();
        Filter::new(
            lists.flat_map(|(action, list)| list.iter().map(move |it| (action, it.clone()))),
        )
    }

    /// Returns the name of one of these options that was given, if any was.
    pub fn given(&self) -> Option<&'static str> {
        let list = self.lists().into_iter().find(|(_, list)| !list.is_empty());
        (self.times.given()).or(list.map(|(action, _)| option(action)))
    }

    fn lists(&self) -> [(Action, &[Regex]); 3] {
        [
            (Action::Focus, &self.focus),
            (Action::Ignore, &self.ignore),
            (Action::Hide, &self.hide),
        ]
    }
}

fn option(action: Action) -> &'static str {
    match action {
        Action::Focus => "--focus",
        Action::Ignore => "--ignore",
        Action::Hide => "--hide",
    }
}

pub fn warn_of_unmatched(filter: &Filter) {
    for (action, pattern) in filter.unmatched() {
        say(format_args!(
            "warning: {} `{pattern}` matches no frame\n\
             help: it is a regular expression, which is looked for in each frame's folded text",
            option(action)
        ));
    }
}

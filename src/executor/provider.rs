//! Joins a kind of node to PostgreSQL's custom scan interface.

use std::ffi::CStr;
use std::marker::PhantomData;

use super::child;
use super::driver::Driver;
use super::operator::CustomScan;
use crate::pg::plan::Path;
use crate::pg::plan::custom_path::{self, ChosenPath, NewPath, NodePlan, Provider};
use crate::pg::plan::custom_state::{Executable, Launch};

pub fn path<T: CustomScan>(path: NewPath<T::Settings>) -> Path {
    custom_path::create::<Provided<T>>(T::capabilities(&path.settings), path)
}

pub(super) fn register<T: CustomScan>() {
    custom_path::register::<Provided<T>>();
}

struct Provided<T>(PhantomData<T>);

impl<T: CustomScan> Provider for Provided<T> {
    const NAME: &'static CStr = T::NAME;
    type Settings = T::Settings;

    fn plan(path: ChosenPath<T::Settings>) -> NodePlan<T::Settings> {
        T::plan(path)
    }

    fn launch(launch: Launch, settings: T::Settings) -> Box<dyn Executable> {
        let (scope, inputs) = (child::scope(launch.state.base()), launch.state.custom_ps().iter().map(child::open));
        Box::new(Driver::new::<T>(launch, settings, scope, inputs.collect()))
    }
}

//! NCCL and RCCL: whether the job uses them and over which network, and their P_Key.

use super::nccl_plugin::NetPlugin;
use super::{nccl_network, nccl_plugin, nccl_tuning};
use crate::doctor::context::{Context, LibraryUse};
use crate::doctor::diagnosis::warning;
use crate::model::finding::{Code, Finding};
use crate::transport::addressing::PKEY_FULL_MEMBER;
use crate::transport::variables::nccl_pkey_index;

pub const STEMS: [&str; 2] = ["libnccl", "librccl"];
/// A program has one of these texts if it loads NCCL with `dlopen`, or links it statically.
const SIGNS_IN_A_PROGRAM: [&str; 3] = ["libnccl.so", "librccl.so", "NCCL_NET_PLUGIN"];

pub fn check(context: &mut Context<'_>) {
    let library_use = library_use(context);
    // A site's variables reach every step, even `hostname`, so in a step they do not show that NCCL is used.
    let least_use =
        if context.input.application.in_step { LibraryUse::Possible } else { LibraryUse::Configured };
    if library_use < least_use {
        return;
    }
    let library = context.path_of(&STEMS).map(String::from);
    let is_likely = is_likely_used(context, library_use);
    let plugin = nccl_plugin::check(context, library.as_deref(), library_use, is_likely);
    context.nccl_has_no_plugin = match plugin {
        NetPlugin::Missing => true,
        NetPlugin::Declined => context.variable("NCCL_NET_PLUGIN") != Some("STATIC_PLUGIN"),
        NetPlugin::Usable { .. } | NetPlugin::InDoubt => false,
    };
    if is_likely || !context.input.application.in_step {
        context.report_all(nccl_network::without_rdma(context, library_use, &plugin));
    }
    if library_use >= LibraryUse::Linked {
        context.report_all(nccl_tuning::findings(context, library_use));
    }
}

pub fn library_use(context: &Context<'_>) -> LibraryUse {
    let library_use = context.use_of(&STEMS, "NCCL_");
    let starts_pytorch = context.input.application.script.starts_pytorch
        || (context.program.is_none() && context.variable("MASTER_ADDR").is_some());
    if library_use == LibraryUse::No && context.input.gpus.is_some() && starts_pytorch {
        return LibraryUse::Possible;
    }
    let is_worth_searching = library_use == LibraryUse::Configured
        || (library_use == LibraryUse::No && context.input.gpus.is_some());
    let program = context.program_path().filter(|_| is_worth_searching);
    let has_sign = program.and_then(|path| context.software.mentions(path, &SIGNS_IN_A_PROGRAM));
    if has_sign == Some(true) { LibraryUse::Linked } else { library_use }
}

/// Whether more speaks for NCCL than that the doctor cannot see into the command.
pub fn is_likely_used(context: &Context<'_>, library_use: LibraryUse) -> bool {
    let is_asked_about = !context.input.application.in_step && context.has_variables("NCCL_");
    library_use >= LibraryUse::Linked
        || (library_use == LibraryUse::Possible && (context.input.gpus.is_some() || is_asked_about))
}

pub fn uses_verbs(context: &Context<'_>) -> bool {
    let is_on = |switch| context.number(switch).is_none_or(|disabled| disabled == 0);
    match context.variable("NCCL_NET").map(str::to_lowercase) {
        Some(network) if network.starts_with("ibext") => is_on("NCCL_IBEXT_DISABLE"),
        Some(network) => network == "ib" && is_on("NCCL_IB_DISABLE"),
        None => {
            is_on("NCCL_IB_DISABLE")
                || (is_on("NCCL_IBEXT_DISABLE")
                    && nccl_plugin::finds_that_of_hpcx(context, context.path_of(&STEMS)))
        }
    }
}

/// `NCCL_IB_PKEY` is an index into the P_Key table, and not a P_Key. Its default is 0.
pub fn wrong_partition(context: &Context<'_>, pkeys: &[u16], usable_index: usize) -> Option<Finding> {
    let is_loaded = context.path_of(&STEMS).is_some();
    let index =
        nccl_pkey_index(&|name| context.variable(name).map(String::from)).or(is_loaded.then_some(0))?;
    if pkeys.get(index).is_some_and(|&pkey| pkey > PKEY_FULL_MEMBER) {
        return None;
    }
    let message = format!("NCCL takes slot {index} of the P_Key table, which has no full membership");
    Some(warning(Code::AddressSetting, message).with_remedy(&format!("set NCCL_IB_PKEY={usable_index}")))
}

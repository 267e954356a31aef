//! The settings that leave NCCL without RDMA.

use super::nccl_plugin::{NetPlugin, SWITCH_OF_HPCX};
use crate::doctor::context::{Context, LibraryUse};
use crate::doctor::fallback::{self, unset};
use crate::model::finding::Finding;

const SWITCH: &str = "NCCL_IB_DISABLE";

pub fn without_rdma(context: &Context<'_>, library_use: LibraryUse, plugin: &NetPlugin) -> Option<Finding> {
    let is = |name, value: &str| context.variable(name).is_some_and(|own| own.eq_ignore_ascii_case(value));
    let to_tcp = |name, effect: &str| {
        let cause = format!("{} {effect}", context.setting_text(name));
        fallback::to_tcp(context, "NCCL", &cause, &unset(context, name))
    };
    let is_certain = library_use == LibraryUse::Certain;
    if is("NCCL_NET", "Socket") {
        return to_tcp("NCCL_NET", "turns RDMA off");
    }
    match context.libfabric_network() {
        Some(network) if is("NCCL_NET", "IB") => {
            // NCCL would take any port of these kinds, whatever its role.
            let has_no_port = !context.input.node.all_ports().any(|port| fallback::is_verbs_port(&port));
            let cause = format!("NCCL needs a plugin for this node's {} NICs", network.name);
            fallback::of_nccl(context, is_certain && has_no_port, &cause, &unset(context, "NCCL_NET"))
        }
        Some(network) if is("NCCL_NET_PLUGIN", "none") => {
            to_tcp("NCCL_NET_PLUGIN", &format!("turns off the plugin for {}", network.name))
        }
        None if is_set(context, SWITCH) && !keeps_rdma_on(context, plugin) => {
            let cause = format!("{} turns RDMA off", context.setting_text(SWITCH));
            let is_certain = is_certain && context.is_beyond_doubt(SWITCH);
            fallback::of_nccl(context, is_certain, &cause, &format!("set {SWITCH}=0"))
        }
        _ => None,
    }
}

fn is_set(context: &Context<'_>, switch: &str) -> bool {
    context.number(switch).is_some_and(|value| value != 0)
}

/// A plugin comes before NCCL's own transports, and obeys only the switches that it reads itself.
fn keeps_rdma_on(context: &Context<'_>, plugin: &NetPlugin) -> bool {
    match plugin {
        NetPlugin::Declined => context.variable("NCCL_NET_PLUGIN") == Some("STATIC_PLUGIN"),
        NetPlugin::Missing => false,
        NetPlugin::InDoubt => true,
        NetPlugin::Usable { path } if context.file_mentions(path, SWITCH_OF_HPCX) => {
            // That plugin can also send through UCX.
            let uses_ucx =
                context.variable("NCCL_PLUGIN_P2P").is_some_and(|kind| !kind.eq_ignore_ascii_case("ib"));
            uses_ucx || !is_set(context, "NCCL_IBEXT_DISABLE")
        }
        NetPlugin::Usable { path } => !context.file_mentions(path, "IB_DISABLE\0"),
    }
}

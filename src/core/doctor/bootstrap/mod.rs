//! Rules about the address that each library will offer its peers. A library exchanges its RDMA addresses over TCP,
//! so it cannot start without one.
//!
//! Only a library that finds no address at all is certain to fail. One that offers a useless address still works
//! within its node, which is all that some jobs of several nodes ask of it.

mod choice;
mod nccl;
mod open_mpi;
mod torch;
mod usage;

use strum::VariantArray;

use self::choice::{Basis, Choice, Fault};
use super::context::Context;
use super::diagnosis::{fail_if, note, warning};
use super::network::{Address, NodeNetwork};
use super::offers::{Offer, TcpLibrary};
use super::torch_command::{Endpoint, Torchrun};
use crate::model::finding::{Code, Finding};

const FIRST_NODE: &str = "$(scontrol show hostnames | head -n1)";

fn choices(
    library: TcpLibrary,
    network: &NodeNetwork,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Vec<Choice> {
    match library {
        TcpLibrary::Nccl => Vec::from_iter(nccl::NCCL.choose(network, variable)),
        TcpLibrary::OlderNccl => Vec::from_iter(nccl::OLDER_NCCL.choose(network, variable)),
        TcpLibrary::Nvshmem => Vec::from_iter(nccl::NVSHMEM.choose(network, variable)),
        TcpLibrary::Gloo => torch::gloo(network, variable),
        TcpLibrary::TorchRendezvous => Vec::from_iter(torch::rendezvous(network, variable)),
        TcpLibrary::OpenMpi => open_mpi::choose(network, variable),
    }
}

/// The addresses that each library would offer with these variables, whether or not the job uses it.
pub fn possible_offers(
    network: &NodeNetwork,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Vec<(TcpLibrary, Address)> {
    let of_library = |&library| {
        let addresses = choices(library, network, variable).into_iter().filter_map(|it| it.address.ok());
        addresses.filter(|it| it.is_running && !it.is_loopback()).map(move |address| (library, address))
    };
    TcpLibrary::VARIANTS.iter().flat_map(of_library).collect()
}

pub(super) fn check(context: &mut Context<'_>) {
    let application = context.input.application;
    // A job's script sets these variables only as it runs.
    if application.command.is_empty() && application.hides_files() {
        return;
    }
    let network = &context.input.resources.network;
    let spans_nodes = usage::spans_nodes(context);
    for (library, is_certain) in usage::libraries(context) {
        let variable = library.variable();
        let choices = match context.torchrun().filter(|_| library == TcpLibrary::TorchRendezvous) {
            Some(Torchrun::Meets(endpoint)) => Vec::from_iter(torch::of_torchrun(network, endpoint)),
            Some(Torchrun::OneNode | Torchrun::Unknown) => continue,
            None if application.script.assigned.contains(variable) => {
                // A shell script has a note already.
                if spans_nodes && context.python().is_some() {
                    context.report(note(format!("the script sets {variable}, which was not checked")));
                }
                continue;
            }
            None => choices(library, network, &|name| context.variable(name).map(String::from)),
        };
        if spans_nodes {
            context.diagnosis.bootstrap.libraries.push(library);
        }
        for Choice { basis, address } in choices {
            let remedy = match (&address, &network.host_name) {
                (Err(Fault::NotOwnName), Some(name)) => format!("give torchrun --rdzv-endpoint={name}"),
                _ => remedy(network, library, basis),
            };
            let finding = match address {
                Err(Fault::NotOwnAddress) | Ok(_) if !spans_nodes => None,
                Err(fault) => Some(cannot_start(context, library, basis, &fault, is_certain)),
                Ok(address) => {
                    let finding = useless_address(context, library, basis, &address);
                    if let (None, Some(ip)) = (&finding, address.ip()) {
                        let offer = Offer { library, interface: address.interface, ip };
                        context.diagnosis.bootstrap.offers.push(offer);
                    }
                    finding
                }
            };
            context.report_all(finding.map(|finding| finding.with_remedy(&remedy)));
        }
    }
}

fn subject(context: &Context<'_>, basis: Basis) -> String {
    match basis {
        Basis::Variable(name) => context.setting_text(name),
        Basis::DefaultOrder => "the default order of interfaces".into(),
        Basis::HostName => "the node's own name".into(),
        Basis::Torchrun => match context.torchrun() {
            Some(Torchrun::Meets(Endpoint { option: Some(option), host, .. })) => format!("{option}={host}"),
            _ => "torchrun's default endpoint".into(),
        },
    }
}

fn cannot_start(
    context: &Context<'_>,
    library: TcpLibrary,
    basis: Basis,
    fault: &Fault,
    is_certain: bool,
) -> Finding {
    let subject = subject(context, basis);
    let what = match fault {
        Fault::NoInterface => "selects no interface with an IP address".into(),
        Fault::Absent(name) => format!("names {name}, which is no interface with an IP address"),
        Fault::NotOwnName => "is this node, but torchrun knows the node only by its host name".into(),
        Fault::NotRunning(interface) => format!("selects {interface}, which is not running"),
        Fault::Malformed => "is not a host and a port".into(),
        Fault::OtherSubnet => "is in the subnet of none of the node's interfaces".into(),
        Fault::UnknownHost => "names a host that has no address".into(),
        Fault::NotOwnAddress => {
            let message = format!(
                "{subject} resolves to none of its addresses, so {library} will offer other nodes the loopback address"
            );
            return warning(Code::BootstrapAddress, message);
        }
    };
    // A name server may answer the next time.
    let is_certain = is_certain
        && !matches!(fault, Fault::UnknownHost)
        && match basis {
            Basis::Variable(name) => context.is_beyond_doubt(name),
            Basis::DefaultOrder | Basis::HostName | Basis::Torchrun => true,
        };
    fail_if(is_certain, Code::BootstrapAddress, format!("{subject} {what}, so {library} cannot start"))
}

fn useless_address(
    context: &Context<'_>,
    library: TcpLibrary,
    basis: Basis,
    address: &Address,
) -> Option<Finding> {
    let Address { interface, .. } = address;
    let network = &context.input.resources.network;
    let what = if let Some(ip) = address.ip().filter(|ip| ip.is_loopback()) {
        format!("the loopback address {ip}")
    } else if !address.is_running && address.value.is_some() {
        format!("the address of {interface}, which is not running")
    } else if address.seems_internal()
        && address.value.is_some()
        && network.best_address().is_some()
        // In a step, the probes try the address.
        && !context.input.application.in_step
    {
        format!("the address of {interface}, which usually leads to no other node")
    } else {
        return None;
    };
    let message = format!("by {}, {library} will offer other nodes {what}", subject(context, basis));
    Some(warning(Code::BootstrapAddress, message))
}

fn remedy(network: &NodeNetwork, library: TcpLibrary, basis: Basis) -> String {
    let best = network.best_address();
    let is = |names: [&str; 2]| matches!(basis, Basis::Variable(name) if names.contains(&name));
    match (basis, best) {
        (Basis::Torchrun, _) => format!("give torchrun --rdzv-backend=c10d --rdzv-endpoint={FIRST_NODE}"),
        _ if library == TcpLibrary::TorchRendezvous => {
            format!("set MASTER_ADDR={FIRST_NODE}, which is the job's first node")
        }
        (Basis::Variable(name), _) if is([nccl::NCCL.family, nccl::NVSHMEM.family]) => {
            format!("unset {name}")
        }
        (Basis::Variable(name), _) if is([nccl::NCCL.root, nccl::NVSHMEM.root]) => {
            let interface = best.map_or("an interface that all nodes share", |best| &best.interface);
            format!("set {name}=ADDRESS:PORT, with the first node's address on {interface}")
        }
        (_, Some(best)) => format!("set {}={}", library.variable(), only(network, library, &best.interface)),
        (_, None) => "have the node's interfaces checked, since none leads to another node".into(),
    }
}

/// In NCCL's lists a name is a prefix, unless it follows `=`.
fn only(network: &NodeNetwork, library: TcpLibrary, interface: &str) -> String {
    let takes_prefixes = matches!(library, TcpLibrary::Nccl | TcpLibrary::OlderNccl | TcpLibrary::Nvshmem);
    let first = nccl::first_matching(interface, network.addresses.as_deref().unwrap_or_default(), &|_| true);
    let is_ambiguous = takes_prefixes && first.is_some_and(|first| first.interface != interface);
    format!("{}{interface}", if is_ambiguous { "=" } else { "" })
}

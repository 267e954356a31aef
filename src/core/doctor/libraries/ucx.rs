//! UCX: whether it starts with the job's settings, handles the GPU's memory, could fail over, and has its P_Key.

use fabric_check_contract::settings::{Library, Release};

use crate::doctor::context::{Context, LibraryUse};
use crate::doctor::diagnosis::{fail_if, warning};
use crate::doctor::software::{Answer, Question, Ucx};
use crate::inspect::PortView;
use crate::model::fabric::LinkState;
use crate::model::finding::{Code, Finding};
use crate::model::layout::Vendor;
use crate::transport::addressing::{PKEY_FULL_MEMBER, same_partition};

pub const STEMS: [&str; 1] = ["libucp"];
const FIRST_WITH_FAILOVER: (u32, u32) = (1, 22);
const FAILOVER_VARIABLES: [&str; 2] = ["UCX_FAILOVER_MODE", "UCX_RECOVERY_RETRIES"];

/// UCX's names for one vendor's GPU memory.
struct GpuMemory {
    /// The bit of its `ucs_memory_type_t`.
    bit: u64,
    runtime: &'static str,
    /// The name in `UCX_TLS` that stands for all its transports.
    transports: &'static str,
}

const CUDA: GpuMemory = GpuMemory { bit: 1 << 1, runtime: "CUDA", transports: "cuda" };
const ROCM: GpuMemory = GpuMemory { bit: 1 << 3, runtime: "ROCm", transports: "rocm" };

pub fn check(context: &mut Context<'_>) {
    let library_use = library_use(context);
    let is_worth_starting = library_use == LibraryUse::Certain
        || context.has_no_command()
        || context.has_variables("UCX_")
        || context.input.gpus.is_some();
    if library_use < LibraryUse::Possible || !is_worth_starting {
        return;
    }
    let Some(path) = context.locate(&["libucp.so.0"]) else { return };
    let Some(Answer::Ucx(info)) = context.ask(&path, &Question::Ucx) else { return };

    let (major, minor) = info.version;
    context.diagnosis.ucx_release = Some(Release(major, minor, 0));
    let name = format!("UCX {major}.{minor} ({path})");
    let obstacle = obstacle_to_failover(context, &info);
    context.diagnosis.remarks.push(remark(&name, &info, obstacle.as_deref()));
    context.report_all(missing_transport(context, &name, &info, library_use));
    context.report_all(no_gpu_memory(context, &name, &info));
    let failover_variable =
        FAILOVER_VARIABLES.into_iter().find(|variable| context.variable(variable).is_some());
    if let Some((variable, obstacle)) = failover_variable.zip(obstacle) {
        context.report(warning(Code::UcxFailover, format!("{variable} is set, and {obstacle}")));
    }
}

/// A job uses UCX directly, or as the point-to-point layer (PML) of Open MPI.
pub fn library_use(context: &Context<'_>) -> LibraryUse {
    let direct = context.use_of(&STEMS, "UCX_");
    if direct == LibraryUse::Certain {
        return if context.must_call("ucp_init_version") { LibraryUse::Certain } else { LibraryUse::Linked };
    }
    if !context.loads("libopen-pal") {
        return direct;
    }
    let pml = context.variable("OMPI_MCA_pml");
    let excludes_ucx =
        |list: &str| if list.starts_with('^') { list.contains("ucx") } else { !list.contains("ucx") };
    if pml == Some("ucx")
        && direct == LibraryUse::Linked
        && context.use_of(&["libmpi"], "OMPI_") == LibraryUse::Certain
        && context.must_call("MPI_Init")
    {
        LibraryUse::Certain
    } else if pml.is_some_and(excludes_ucx) {
        LibraryUse::No
    } else if direct == LibraryUse::Linked {
        LibraryUse::Linked
    } else {
        // Open MPI 4 loads UCX as a plugin.
        LibraryUse::Possible
    }
}

fn remark(name: &str, info: &Ucx, obstacle_to_failover: Option<&str>) -> String {
    let gpu_memories = [CUDA, ROCM].into_iter().filter(|memory| info.memory_types & memory.bit != 0);
    let memories: Vec<_> = ["host"].into_iter().chain(gpu_memories.map(|memory| memory.runtime)).collect();
    let failover = match obstacle_to_failover {
        Some(obstacle) => format!("no lane failover: {obstacle}"),
        None => {
            "the prerequisites of lane failover are met, and the application must still ask for it".into()
        }
    };
    format!("{name} handles {} memory; {failover}", memories.join(" and "))
}

fn missing_transport(
    context: &Context<'_>,
    name: &str,
    info: &Ucx,
    library_use: LibraryUse,
) -> Option<Finding> {
    let setting = |variable| context.variable(variable).map(|_| context.setting_text(variable));
    let settings: Vec<_> = ["UCX_TLS", "UCX_NET_DEVICES"].into_iter().filter_map(setting).collect();
    let with_settings =
        if settings.is_empty() { String::new() } else { format!(" with {}", settings.join(" and ")) };
    if let Some(error) = &info.start_error {
        let message = format!("{name} does not start{with_settings}: {error}");
        return Some(fail_if(library_use == LibraryUse::Certain, Code::UcxNoTransport, message));
    }
    let logged = info.log.iter().find_map(|line| TransportWarning::parse(line))?;
    let finding =
        warning(Code::UcxNoTransport, format!("{name}{with_settings}: the {} not available", logged.subject));
    Some(match logged.available {
        Some(available) => finding.with_remedy(&format!("choose UCX_TLS from {available}")),
        None => finding,
    })
}

/// A line of UCX's log: `WARN transports 'x','y' are not available, please use one or more of: ...`.
struct TransportWarning<'a> {
    /// In the example, this is `transports 'x','y' are`.
    subject: &'a str,
    available: Option<&'a str>,
}

impl<'a> TransportWarning<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (_, text) = line.split_once("WARN")?;
        let (subject, advice) = text.trim().split_once(" not available")?;
        let available = advice.split_once("of: ").map(|(_, list)| list);
        subject.starts_with("transport").then_some(Self { subject, available })
    }
}

fn no_gpu_memory(context: &Context<'_>, name: &str, info: &Ucx) -> Option<Finding> {
    let GpuMemory { bit, runtime, transports } = match context.input.gpus? {
        Vendor::Nvidia => CUDA,
        Vendor::Amd => ROCM,
    };
    if info.memory_types == 0 || info.memory_types & bit != 0 {
        return None;
    }
    let message = format!("{name} cannot handle {runtime} memory");
    let copy_transport = format!("{transports}_copy");
    let leaves_out_gpus = |list: &&str| {
        let mut entries = list.trim_start_matches('^').split(',');
        let is_listed = entries.any(|entry| ["all", transports, &copy_transport].contains(&entry));
        if list.starts_with('^') { is_listed } else { !is_listed }
    };
    let Some(list) = context.variable("UCX_TLS").filter(leaves_out_gpus) else {
        return Some(warning(Code::UcxNoGpuMemory, message));
    };
    let change = if list.starts_with('^') {
        "unset UCX_TLS".into()
    } else {
        format!("set UCX_TLS={list},{copy_transport}")
    };
    let finding = warning(Code::UcxNoGpuMemory, format!("{message} with UCX_TLS={list}"));
    Some(finding.with_remedy(&format!("{change}, with a UCX that is built for {runtime}")))
}

fn obstacle_to_failover(context: &Context<'_>, info: &Ucx) -> Option<String> {
    if info.version < FIRST_WITH_FAILOVER {
        return Some("this UCX is older than 1.22".into());
    }
    let selection = context.input.job.settings().intended_selection(Library::Ucx);
    let active = context.input.node.rails().filter(|rail| rail.nic.state == LinkState::Active);
    let rails: Vec<_> =
        active.filter(|rail| selection.selects(&rail.nic.id.device, rail.nic.id.number)).collect();
    if rails.len() < 2 {
        return Some("UCX has fewer than two active rails".into());
    }
    if context.variable("UCX_FAILOVER_MODE") == Some("token") && !has_devx(context, &rails) {
        return Some("token mode needs mlx5 NICs with DEVX".into());
    }
    let allows_one_rail = |variable: &&str| context.variable(variable).is_none_or(|limit| limit == "1");
    let variable = ["UCX_MAX_EAGER_RAILS", "UCX_MAX_RMA_RAILS"].into_iter().find(allows_one_rail)?;
    Some(format!("{variable} is 1"))
}

fn has_devx(context: &Context<'_>, rails: &[PortView<'_>]) -> bool {
    context.variable("UCX_IB_MLX5_DEVX").is_none_or(|value| !value.starts_with(['n', 'N', '0']))
        && rails
            .iter()
            .all(|rail| rail.facts.card.driver.as_ref().is_some_and(|driver| driver.name == "mlx5_core"))
}

pub fn uses_verbs(context: &Context<'_>) -> bool {
    Library::Ucx.uses_rdma(&|name| context.variable(name).map(String::from))
}

pub fn wrong_partition(context: &Context<'_>, pkeys: &[u16], usable_index: usize) -> Option<Finding> {
    let wanted = u16::try_from(context.number("UCX_IB_PKEY")?).ok()?;
    if pkeys.iter().any(|&pkey| same_partition(pkey, wanted)) {
        return None;
    }
    let finding =
        warning(Code::AddressSetting, format!("UCX_IB_PKEY is {wanted:#06x}, which this port is not in"));
    Some(finding.with_remedy(&format!("set UCX_IB_PKEY={:#06x}", pkeys[usable_index] & !PKEY_FULL_MEMBER)))
}

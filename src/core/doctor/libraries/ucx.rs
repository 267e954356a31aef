//! UCX: whether it starts with the job's settings, knows the GPU's memory, and could fail over.

use fabric_check_contract::selection::Library;

use super::examiner::{Answer, Question, Ucx};
use super::{Use, Visit, finding};
use crate::model::fabric::LinkState;
use crate::model::finding::{Code, Finding};
use crate::model::layout::Vendor;

const FIRST_WITH_FAILOVER: (u32, u32) = (1, 22);
const FAILOVER_VARIABLES: [&str; 2] = ["UCX_FAILOVER_MODE", "UCX_RECOVERY_RETRIES"];

/// The bit of its memory type, its name, and the family of its transports.
fn support(vendor: Vendor) -> (u64, &'static str, &'static str) {
    match vendor {
        Vendor::Nvidia => (1 << 1, "CUDA", "cuda"),
        Vendor::Amd => (1 << 3, "ROCm", "rocm"),
    }
}

pub(super) fn examine(visit: &mut Visit<'_>) {
    let layer = visit.variable("OMPI_MCA_pml").filter(|_| visit.trace.path_of("libopen-pal").is_some());
    let usage = match (visit.usage(&["libucp"], "UCX_"), layer) {
        (Use::Certain, _) if visit.must_call("ucp_init_version") => Use::Certain,
        (Use::Certain, _) => Use::Linked,
        (usage, Some("ucx"))
            if usage == Use::Linked
                && visit.usage(&["libmpi"], "OMPI_") == Use::Certain
                && visit.must_call("MPI_Init") =>
        {
            Use::Certain
        }
        (_, Some(layers)) if layers.contains("ucx") == layers.starts_with('^') => Use::No,
        // Open MPI 4 loads it as a plugin.
        (Use::No | Use::Configured, _) if visit.trace.path_of("libopen-pal").is_some() => Use::Possible,
        (usage, _) => usage,
    };
    let has_stake = usage == Use::Certain
        || visit.surveys()
        || visit.has_variables("UCX_")
        || visit.patient.gpus.is_some();
    let Some(path) = (usage >= Use::Possible && has_stake).then(|| visit.locate(&["libucp.so.0"])).flatten()
    else {
        return;
    };
    let Some(Answer::Ucx(answer)) = visit.ask(&path, &Question::Ucx) else { return };

    let name = format!("UCX {}.{} ({path})", answer.version.0, answer.version.1);
    let obstacle = obstacle_to_failover(visit, &answer);
    let failover = obstacle.as_ref().map_or(
        "the prerequisites of lane failover are met, and the application must still ask for it".into(),
        |why| format!("no lane failover: {why}"),
    );
    let kinds =
        [Vendor::Nvidia, Vendor::Amd].map(support).into_iter().filter(|it| answer.memory_types & it.0 != 0);
    let kinds = kinds.map(|it| format!(" and {}", it.1)).collect::<String>();
    visit.diagnosis.remarks.push(format!("{name} handles host{kinds} memory; {failover}"));

    let asked = FAILOVER_VARIABLES.into_iter().find(|name| visit.variable(name).is_some());
    let unmet = asked
        .zip(obstacle)
        .map(|(name, why)| finding(Code::UcxFailover, false, format!("{name} is set, and {why}")));
    let findings = [transports(visit, &name, &answer, usage), memory(visit, &name, &answer), unmet];
    findings.into_iter().flatten().for_each(|finding| visit.report(finding));
}

fn transports(visit: &Visit<'_>, name: &str, answer: &Ucx, usage: Use) -> Option<Finding> {
    let settings =
        ["UCX_TLS", "UCX_NET_DEVICES"].iter().filter_map(|it| Some(format!(" {it}={}", visit.variable(it)?)));
    let settings =
        settings.reduce(|a, b| format!("{a} and{b}")).map(|it| format!(" with{it}")).unwrap_or_default();
    if let Some(why) = &answer.refusal {
        return Some(finding(
            Code::UcxNoTransport,
            usage == Use::Certain,
            format!("{name} does not start{settings}: {why}"),
        ));
    }
    // transports 'x','y' are not available, please use one or more of: ...
    let logged = answer.said.iter().filter_map(|line| Some(line.split_once("WARN")?.1.trim()));
    let (absent, rest) =
        logged.filter(|it| it.starts_with("transport")).find_map(|it| it.split_once(" not available"))?;
    let finding =
        finding(Code::UcxNoTransport, false, format!("{name}{settings}: the {absent} not available"));
    Some(match rest.split_once("of: ") {
        Some((_, valid)) => finding.with_remedy(&format!("choose UCX_TLS from {valid}")),
        None => finding,
    })
}

fn memory(visit: &Visit<'_>, name: &str, answer: &Ucx) -> Option<Finding> {
    let (bit, runtime, family) = support(visit.patient.gpus?);
    if answer.memory_types == 0 || answer.memory_types & bit != 0 {
        return None;
    }
    let copy = format!("{family}_copy");
    let leaves_it_out = |list: &&str| {
        let names = list.trim_start_matches('^').split(',').any(|it| ["all", family, &copy].contains(&it));
        names == list.starts_with('^')
    };
    let (setting, remedy) = match visit.variable("UCX_TLS").filter(leaves_it_out) {
        Some(list) if list.starts_with('^') => {
            (format!(" with UCX_TLS={list}"), Some("unset UCX_TLS".into()))
        }
        Some(list) => (format!(" with UCX_TLS={list}"), Some(format!("set UCX_TLS={list},{copy}"))),
        None => (String::new(), None),
    };
    let finding =
        finding(Code::UcxNoGpuMemory, false, format!("{name} cannot handle {runtime} memory{setting}"));
    Some(match remedy {
        Some(remedy) => finding.with_remedy(&format!("{remedy}, with a UCX that is built for {runtime}")),
        None => finding,
    })
}

fn obstacle_to_failover(visit: &Visit<'_>, answer: &Ucx) -> Option<String> {
    let selection = Library::Ucx.selection(&|name| visit.variable(name).map(String::from));
    let rails = visit.patient.node.rails().filter(|rail| rail.nic.state == LinkState::Active);
    let rails: Vec<_> =
        rails.filter(|rail| selection.selects(&rail.nic.id.device, rail.nic.id.number)).collect();
    let has_devx = visit.variable("UCX_IB_MLX5_DEVX").is_none_or(|it| !it.starts_with(['n', 'N', '0']))
        && rails.iter().all(|rail| rail.facts.card.driver.as_ref().is_some_and(|it| it.name == "mlx5_core"));
    let uses_one = |name: &&str| visit.variable(name).is_none_or(|rails| rails == "1");
    Some(match () {
        _ if answer.version < FIRST_WITH_FAILOVER => "this UCX is older than 1.22".into(),
        _ if rails.len() < 2 => "UCX has fewer than two active rails".into(),
        _ if visit.variable("UCX_FAILOVER_MODE") == Some("token") && !has_devx => {
            "token mode needs mlx5 NICs with DEVX".into()
        }
        _ => format!("{} is 1", ["UCX_MAX_EAGER_RAILS", "UCX_MAX_RMA_RAILS"].into_iter().find(uses_one)?),
    })
}

/* What the made-up provider offers, and the way from an offer to its endpoint. */
#include "provider.h"
#include <string.h>

#define MAX_OFFERS 64
/* Older headers lack FI_ADDR_CXI. */
#define ADDR_CXI 15

static const struct persona cxi = { "cxi", "cxi%d", 0, FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY, ADDR_CXI };
static const struct persona efa = { "efa", "rxe%d-rdm", FI_CONTEXT2,
				    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_HMEM,
				    FI_ADDR_EFA };

const struct persona *persona;
struct real_fabric real_fi;

static struct offer {
	struct fi_info *shown, *real;
} offers[MAX_OFFERS], *chosen;
static size_t offered;
static struct fi_ops_fabric *fabric_ops;
static struct fi_ops_domain *domain_ops;

static bool is_acceptable(const struct fi_info *hints)
{
	/* On Slingshot, only a step's own processes are given a CXI service. */
	if (ON("no-service") && !getenv("SLURM_JOB_ID"))
		return false;
	return hints && hints->fabric_attr->prov_name && strcmp(hints->fabric_attr->prov_name, persona->name) == 0 &&
	       hints->ep_attr->type == FI_EP_RDM && (persona->mode & ~hints->mode) == 0 &&
	       (persona->mr_mode & ~hints->domain_attr->mr_mode) == 0 && !(ON("no-rma") && (hints->caps & FI_RMA)) &&
	       !(ON("no-hmem") && (hints->caps & FI_HMEM) && persona != &cxi);
}

static struct fi_info *offer(struct fi_info *real_offer, int number, uint64_t caps)
{
	struct fi_info *shown = real_fi.dupinfo(real_offer);

	if (!shown || offered == MAX_OFFERS || asprintf(&shown->domain_attr->name, persona->domain_format, number) < 0)
		abort();
	shown->fabric_attr->prov_name = strdup(persona->name);
	shown->caps = caps;
	shown->mode = persona->mode;
	shown->addr_format = persona->addr_format;
	shown->domain_attr->mr_mode = persona->mr_mode;
	offers[offered++] = (struct offer){ shown, real_offer };
	return shown;
}

static int getinfo(uint32_t version, const char *node_name, const char *service, uint64_t flags,
		   const struct fi_info *hints, struct fi_info **first)
{
	struct fi_info *found, **link = first;

	if (flags & FI_PROV_ATTR_ONLY) {
		int status = real_fi.getinfo(version, node_name, service, flags, hints, first);
		if (status == 0)
			(*first)->fabric_attr->prov_name = strdup(persona->name);
		return status;
	}
	if (!is_acceptable(hints))
		return -FI_ENODATA;
	struct fi_info *plain = real_fi.dupinfo(hints);
	plain->fabric_attr->prov_name = strdup("tcp");
	plain->caps &= ~FI_HMEM;
	plain->mode = 0;
	plain->addr_format = FI_SOCKADDR_IN;
	plain->domain_attr->mr_mode = 0;
	int status = real_fi.getinfo(version, node_name, service, flags, plain, &found);
	if (status)
		return status;
	unsigned seen = 0;
	for (*first = NULL; found; found = found->next) {
		int number;
		if (sscanf(found->domain_attr->name, "rail%d", &number) == 1 && !(seen & 1U << number)) {
			seen |= 1U << number;
			*link = offer(found, number, hints->caps);
			link = &(*link)->next;
		}
	}
	return *first ? 0 : -FI_ENODATA;
}

// cppcheck-suppress constParameter ; the signature is libfabric's
static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **endpoint, void *context)
{
	REQUIRE(info == chosen->shown, "an endpoint is opened with its domain's offer");
	int status = domain_ops->endpoint(domain, chosen->real, endpoint, context);
	if (status == 0)
		watch_endpoint(*endpoint);
	return status;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **queue, void *context)
{
	/* The provider opens others for itself, each with a context. */
	int status = domain_ops->cq_open(domain, attr, queue, context);
	if (status == 0 && !context && attr->format == FI_CQ_FORMAT_CONTEXT)
		watch_queue(*queue);
	return status;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context)
{
	struct fi_ops_domain *ours;

	REQUIRE(info == chosen->shown, "a domain is opened with its fabric's offer");
	chosen->real->rx_attr->size = info->rx_attr->size;
	int status = fabric_ops->domain(fabric, chosen->real, domain, context);
	if (status)
		return status;
	TAKE_OVER((*domain)->ops, domain_ops, ours);
	ours->endpoint = open_endpoint;
	ours->cq_open = open_queue;
	watch_regions(*domain);
	return 0;
}

// cppcheck-suppress constParameter ; the signature is libfabric's
static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	struct fi_ops_fabric *ours;

	for (size_t i = 0; i < offered; i++) {
		if (offers[i].shown->fabric_attr == attr)
			chosen = &offers[i];
	}
	REQUIRE(chosen, "a fabric is opened with one of its offers");
	int status = real_fi.fabric(chosen->real->fabric_attr, fabric, context);
	if (status)
		return status;
	TAKE_OVER((*fabric)->ops, fabric_ops, ours);
	ours->domain = open_domain;
	return 0;
}

void *disguise(const char *name, void *found, void *(*find)(void *, const char *), void *library)
{
	bool lists = strcmp(name, "fi_getinfo") == 0;

	if (!lists && strcmp(name, "fi_fabric") != 0)
		return NULL;
	persona = ON("cxi") ? &cxi : ON("efa") ? &efa : NULL;
	if (!persona)
		return NULL;
	setenv("FI_PROVIDER", "tcp", 1);
	/* Otherwise libfabric would start the stand-in runtimes, which have only what fabric-check calls. */
	setenv("FI_HMEM", "system", 1);
	real_fi.dupinfo = find(library, "fi_dupinfo");
	if (lists) {
		real_fi.getinfo = found;
		return (void *)getinfo;
	}
	real_fi.fabric = found;
	return (void *)open_fabric;
}

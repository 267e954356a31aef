# shellcheck shell=bash

# mmdebstrap ignores this machine's apt settings. A machine whose mirror is a snapshot has told apt to accept old lists.
mmdebstrap() {
    local checks_dates=true
    eval "$(apt-config shell checks_dates Acquire::Check-Valid-Until/b)"
    command mmdebstrap --aptopt="Acquire::Check-Valid-Until $checks_dates" "$@"
}

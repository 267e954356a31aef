%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: fabric-check
Version: @VERSION@
Release: @REVISION@
Summary: Proves a Slurm step's RDMA rails before its application starts
License: Apache-2.0 OR MIT
Packager: @MAINTAINER@
Requires: slurm >= @SLURM@, slurm < @NEXT_SLURM@
Requires(post): /usr/sbin/useradd, coreutils, grep
Recommends: libibverbs, libibumad, munge-libs, pmix

%description
A SPANK plugin for Slurm @SLURM@ that moves verified data over every rail, in host
and GPU memory, names the cause of a failure, and drains the node at fault.

%install
cp -a %{stage}/. %{buildroot}

%post
/usr/lib/fabric-check/link-entry add

%preun
[ "$1" != 0 ] || /usr/lib/fabric-check/link-entry remove

%files
%defattr(-, root, root, 755)
%dir /etc/slurm/plugstack.conf.d
%dir /var/lib/fabric-check
/usr/bin/fabric-check
/usr/lib/fabric-check
/usr/lib/slurm/spank_fabric_check.so
/usr/lib/systemd/system/fabric-check-recheck.*
/usr/share/bash-completion/completions/fabric-check
/usr/share/fish/vendor_completions.d/fabric-check.fish
/usr/share/zsh/site-functions/_fabric-check
/usr/share/fabric-check
/usr/share/man/man1/fabric-check*
/usr/share/man/man5/fabric-check.toml.5*
%doc /usr/share/doc/fabric-check

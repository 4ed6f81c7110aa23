# scripts/package stages the files, and defines the macros.

%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: slotwright
Version: %{own_version}
Release: 1
Summary: %{own_summary}
License: Apache-2.0
# For the unit's reload.
Requires: /usr/bin/kill
Requires(post): shadow-utils
Suggests: condor

%description
It runs beside the pool, and uses HTCondor's command-line tools.

%install
mkdir -p '%{buildroot}'
cp -a '%{staged}/.' '%{buildroot}'

%post
%include %{hooks}
installed

%preun
%include %{hooks}
if [ "$1" = 0 ]; then removing; fi

%postun
%include %{hooks}
reload_units

%files
%dir /etc/slotwright
%config(noreplace) /etc/slotwright/environment
/usr/bin/slotwright
/usr/lib/systemd/system/slotwright.service
/usr/share/bash-completion/completions/slotwright
/usr/share/fish/vendor_completions.d/slotwright.fish
/usr/share/zsh/site-functions/_slotwright
/usr/share/slotwright
%doc /usr/share/doc/slotwright
%doc /usr/share/man/man1/*

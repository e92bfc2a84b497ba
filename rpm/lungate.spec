# For Fedora and EL9. Leave an engine out with, for example, --without gluster.
%bcond_without gluster
%bcond_without rbd
%bcond_without sheepdog

# The block layer and the modules are private, and the packages name each other.
%global __provides_exclude_from ^%{_libdir}/(lungate|tcmu-runner)/
%global __requires_exclude ^liblungate-block

Name:           lungate
Version:        0.2.0
Release:        1%{?dist}
Summary:        Replicated volumes as multipath iSCSI disks
License:        Apache-2.0
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  cmake >= 3.20
BuildRequires:  gcc
BuildRequires:  gcc-c++
BuildRequires:  kernel-headers
BuildRequires:  pkgconfig(gio-2.0) >= 2.66
BuildRequires:  pkgconfig(json-glib-1.0)
BuildRequires:  pkgconfig(libtcmalloc_minimal)
BuildRequires:  pkgconfig(liburing)
BuildRequires:  pkgconfig(libxxhash) >= 0.8
BuildRequires:  python3-devel
BuildRequires:  systemd-rpm-macros
%if %{with gluster}
BuildRequires:  pkgconfig(glusterfs-api) >= 7.10
%endif
%if %{with rbd}
BuildRequires:  librados-devel
BuildRequires:  librbd-devel
%endif

%description
Lungate serves GlusterFS, Ceph RBD and Sheepdog volumes, and local files, as
iSCSI disks behind one gateway or several.

%package common
Summary:        The block layer of Lungate

%description common
What Lungate's handler, engines and tools share.

%package handler
Summary:        The Lungate handler for tcmu-runner
Requires:       %{name}-engine-file%{?_isa} = %{version}-%{release}
Requires:       %{name}-common%{?_isa} = %{version}-%{release}
Requires:       tcmu-runner >= 1.5.4
Requires(posttrans): grep sed systemd

%description handler
Serves volumes as LIO logical units, with fencing between gateways.

%package engine-file
Summary:        Local files for Lungate
Requires:       %{name}-common%{?_isa} = %{version}-%{release}

%description engine-file
Lets Lungate keep a volume in a local file.

%if %{with gluster}
%package engine-gluster
Summary:        GlusterFS volumes for Lungate
Requires:       %{name}-common%{?_isa} = %{version}-%{release}
Requires:       glusterfs-client-xlators >= 10

%description engine-gluster
Lets Lungate keep a volume in a file on GlusterFS.
%endif

%if %{with rbd}
%package engine-rbd
Summary:        Ceph RBD images for Lungate
Requires:       %{name}-common%{?_isa} = %{version}-%{release}

%description engine-rbd
Lets Lungate keep a volume in a Ceph RBD image.
%endif

%if %{with sheepdog}
%package engine-sheepdog
Summary:        Sheepdog volumes for Lungate
Requires:       %{name}-common%{?_isa} = %{version}-%{release}

%description engine-sheepdog
Lets Lungate keep a volume in a Sheepdog cluster.
%endif

%package tools
Summary:        The lungate and lungate-volume commands
Requires:       %{name}-engine-file%{?_isa} = %{version}-%{release}
Requires:       %{name}-common%{?_isa} = %{version}-%{release}
Requires:       iproute
Requires:       kmod
Requires:       openssh-clients
Requires:       python3-pyyaml
Requires:       python3-rtslib
Requires:       systemd
Recommends:     %{name}-handler%{?_isa} = %{version}-%{release}
Recommends:     targetcli
Suggests:       python3-cryptography

%description tools
Makes volumes, puts them behind gateways, and applies those exports at boot.

%package kubernetes
Summary:        The Lungate provisioner for Kubernetes
BuildArch:      noarch
Requires:       %{name}-tools = %{version}-%{release}
Requires:       python3-kubernetes

%description kubernetes
Turns a cluster's claims into exports and iSCSI persistent volumes.

%prep
%setup -q

%build
%cmake -DBUILD_TESTING=OFF -DLUNGATE_PYTHON=%{python3} \
    -DLUNGATE_PYTHON_DIR=%{python3_sitelib} \
    -DLUNGATE_ENGINE_GLUSTER=%{with gluster} -DLUNGATE_ENGINE_RBD=%{with rbd} \
    -DLUNGATE_ENGINE_SHEEPDOG=%{with sheepdog}
%cmake_build

%install
%cmake_install

%check
# The real tests need root, and a virtual machine.
%{buildroot}%{_bindir}/lungate-volume create file"$PWD"/check.img --size 1M
%{buildroot}%{_bindir}/lungate-volume delete file"$PWD"/check.img

%posttrans handler
%{_libexecdir}/lungate/daemon-hook installed || :

%post tools
%systemd_post lungate-apply.service

%preun tools
%systemd_preun lungate-apply.service lungate-apply.timer lungate-unsave.service

%post kubernetes
%systemd_post lungate-provisioner.service

%preun kubernetes
%systemd_preun lungate-provisioner.service

%postun kubernetes
%systemd_postun_with_restart lungate-provisioner.service

%files common
%license LICENSE
%doc CHANGELOG.md README.md
%dir %{_libdir}/lungate
%{_libdir}/lungate/liblungate-block.so

%files handler
%{_libdir}/tcmu-runner/handler_lungate.so
%{_libexecdir}/lungate
%{_unitdir}/tcmu-runner.service.d
%{_datadir}/dbus-1/system.d/org.lungate.Gateway1.conf

%files engine-file
%{_libdir}/lungate/engine_file.so

%if %{with gluster}
%files engine-gluster
%{_libdir}/lungate/engine_gluster.so
%endif

%if %{with rbd}
%files engine-rbd
%{_libdir}/lungate/engine_rbd.so
%endif

%if %{with sheepdog}
%files engine-sheepdog
%{_libdir}/lungate/engine_sheepdog.so
%endif

%files tools
%doc docs/*.md docs/*.svg
%{_bindir}/lungate
%{_bindir}/lungate-volume
%{python3_sitelib}/lungate
%{_unitdir}/lungate-apply.service
%{_unitdir}/lungate-apply.timer
%{_unitdir}/lungate-unsave.service
%{_presetdir}/80-lungate.preset
%{_datadir}/bash-completion
%{_mandir}/man8/lungate.8*
%{_mandir}/man8/lungate-volume.8*

%files kubernetes
%{_unitdir}/lungate-provisioner.service
%{_datadir}/lungate

%changelog
* Wed Jan 06 2027 The Lungate project - 0.2.0-1
- Safe defaults; CHANGELOG.md has the upgrade steps

* Sat Jan 02 2027 The Lungate project - 0.1.0-1
- The first release

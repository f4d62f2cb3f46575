# Builds and installs the C library: make -C ffi install PREFIX=/usr/local [DESTDIR=...]

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
# `release`, or `debug`.
PROFILE ?= release
CARGO ?= cargo
OBJCOPY ?= objcopy
CARGO_TARGET_DIR ?= ../target

version := $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)
soname := libnearwire.so.0
built := $(CARGO_TARGET_DIR)/$(PROFILE)
# For musl Rust links statically by default, and then makes no shared library.
dynamic_musl := --config 'target."cfg(target_env = \"musl\")".rustflags = ["-Ctarget-feature=-crt-static"]'
# What the Rust standard library needs.
system_libraries := -lpthread -ldl -lm -lrt -lutil

# The installed files find each other by relative paths, so a prefix can be moved.
fill = sed -e 's|@VERSION@|$(version)|' -e 's|@SONAME@|$(soname)|' \
	-e 's|@SYSTEM_LIBRARIES@|$(system_libraries)|' \
	-e "s|@INCLUDE_FROM_LIB@|$$(realpath -sm --relative-to='$(LIBDIR)' '$(INCLUDEDIR)')|"

.PHONY: all header install

# Rust's archive exports all of its standard library, which would clash with any other Rust library's.
# So it is linked into one object, in which only our names stay global.
all:
	CARGO_TARGET_DIR='$(CARGO_TARGET_DIR)' $(CARGO) build $(dynamic_musl) --locked \
		--package nearwire-ffi $(filter --release,--$(PROFILE))
	$(LD) -r --force-group-allocation --gc-sections \
		$$(nm -D --defined-only --portability '$(built)/libnearwire_ffi.so' | sed 's/ .*//; s/^/-u /') \
		-o '$(built)/nearwire.o' '$(built)/libnearwire_ffi.a'
	$(OBJCOPY) --wildcard --keep-global-symbol='nw_*' --remove-section='.llvm*' '$(built)/nearwire.o'
	$(RM) '$(built)/libnearwire.a'
	$(AR) rcsD '$(built)/libnearwire.a' '$(built)/nearwire.o'

# Under sudo it installs what `make` has built, because root seldom has the same Rust.
install: $(if $(SUDO_USER),,all)
	install -D -m 755 '$(built)/libnearwire_ffi.so' '$(DESTDIR)$(LIBDIR)/libnearwire.so.$(version)'
	ln -sf libnearwire.so.$(version) '$(DESTDIR)$(LIBDIR)/$(soname)'
	ln -sf $(soname) '$(DESTDIR)$(LIBDIR)/libnearwire.so'
	install -m 644 '$(built)/libnearwire.a' '$(DESTDIR)$(LIBDIR)'
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' ../include/nearwire.h ../include/nearwire.hpp
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)/nearwire' ../include/nearwire/*.hpp
	$(fill) package/nearwire.pc.in | install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/nearwire.pc'
	for file in nearwire-config.cmake nearwire-config-version.cmake; do \
		$(fill) package/$$file.in | \
			install -D -m 644 /dev/stdin '$(DESTDIR)$(LIBDIR)/cmake/nearwire/'$$file || exit; \
	done

header:
	NEARWIRE_WRITE_HEADER=1 $(CARGO) test --package nearwire-ffi --test header

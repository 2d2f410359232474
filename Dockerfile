# Any image with Rust 1.95, a C compiler and glibc 2.36 or later, whose static form resolves names
# and reads packed relocations.
ARG BUILDER=docker.io/library/rust:1.95-bookworm
# Any image with CA certificates. The binary is static.
ARG RUNTIME=gcr.io/distroless/static-debian12:nonroot

FROM ${BUILDER} AS build
WORKDIR /src
# With --target, these flags stay off the macros and build scripts. Less inlining and packed
# relocations take 2 MiB off the resident code, which is most of a small fleet's memory. The
# linker script takes off as much again.
ENV RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols \
    -C llvm-args=-inline-threshold=15 -C llvm-args=-inlinehint-threshold=25 \
    -C link-arg=-Wl,-z,pack-relative-relocs \
    -C symbol-mangling-version=v0 -C link-arg=-Wl,-T,image.ld"

# The dependencies alone, in a layer that lasts until the manifests change.
COPY Cargo.toml Cargo.lock image.ld ./
RUN mkdir src benches \
    && touch src/lib.rs benches/engine.rs \
    && echo 'fn main() {}' > src/main.rs \
    && cargo build --release --locked --no-default-features --target host-tuple

COPY src src
COPY config/drover.toml config/
COPY config/crd config/crd
RUN touch src/lib.rs src/main.rs \
    && cargo build --release --locked --no-default-features --target host-tuple \
    && install -D target/*/release/drover out/drover \
    && out/drover --version

# The paths at which OpenShift's operator, Gardener and CAPG start their controllers.
RUN for command in \
        machine-controller-manager machineset-controller nodelink-controller machine-healthcheck \
        termination-handler machine-controller manager; \
    do ln -s drover "out/$command"; done

FROM ${RUNTIME}
LABEL org.opencontainers.image.title="drover" \
      org.opencontainers.image.description="A Kubernetes machine controller" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /src/out/ /
# Every user may enter it, unlike the base image's home. Some pods start ./machine-controller.
WORKDIR /
# A number, so that the kubelet can tell that it is not root. Build with USER=0 to swap the image
# on OpenShift: its termination handler reads the kubelet's keys, and its pod names no user.
ARG USER=65532
USER ${USER}:${USER}
ENTRYPOINT ["/drover"]

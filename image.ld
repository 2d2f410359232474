/* Keeps each cloud's and each API's code together, so that what a process does not use stays on
   disk. A symbol in Rust's v0 form names every module that it involves, each after its length. */
SECTIONS {
  .text.apart : {
    *(.text.*7alibaba*)
    *(.text.*3aws*)
    *(.text.*5azure*)
    *(.text.*3gcp*)
    *(.text.*9openstack*)
    *(.text.*6drover5tools*)
    *(.text.*11cluster_api*)
    *(.text.*9openshift*)
    *(.text.*8gardener*)
  }
} INSERT AFTER .text;

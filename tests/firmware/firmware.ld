/* Everything lies between 1 MiB and the next stage, at 2 MiB. */

ENTRY(entry)

PHDRS {
    all PT_LOAD;
    note PT_NOTE;
}

SECTIONS {
    . = 1M;
    .note.Xen : { KEEP(*(.note.Xen)) } :all :note
    .text : { *(.text .text.*) } :all
    .data : { *(.rodata .rodata.* .data .data.* .got .got.*) }
    .bss : { *(.bss .bss.*) . = ALIGN(16) + 128K; stack_top = .; }
    ASSERT(. <= 2M, "the firmware runs into the next stage")
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}

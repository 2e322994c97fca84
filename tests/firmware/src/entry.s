# From the PVH entry to long mode, with the first 4 GiB mapped in 2 MiB pages. It keeps whatever the
# loader has left in the control registers.

.pushsection .note.Xen, "a", @note
.balign 4
    .long 4, 4, 18                  # XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .long entry
.popsection

.code32
.global entry
entry:
    mov $.Ltop, %eax
    mov %eax, %cr3
    mov %cr4, %eax
    bts $5, %eax                    # PAE
    mov %eax, %cr4
    mov $0xc0000080, %ecx           # EFER
    rdmsr
    bts $8, %eax                    # LME
    wrmsr
    mov %cr0, %eax
    bts $31, %eax                   # PG
    mov %eax, %cr0
    lgdt .Lgdt_pointer
    ljmp $8, $1f
.code64
1:  mov $16, %eax
    .irp segment, ds, es, fs, gs, ss
    mov %eax, %\segment
    .endr
    mov $stack_top, %esp
    mov %ebx, %edi
    call {main}

.pushsection .data
.balign 4096
.Ldirectories:
    .set .Lpage, 0
    .rept 2048
    .quad (.Lpage << 21) + 0x83     # present, writable, large
    .set .Lpage, .Lpage + 1
    .endr
.Lpointers:
    .irp directory, 0, 1, 2, 3
    .quad .Ldirectories + \directory * 4096 + 3
    .endr
.balign 4096
.Ltop:
    .quad .Lpointers + 3
.balign 4096
.Lgdt:
    .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff
.Lgdt_pointer:
    .word 3 * 8 - 1
    .long .Lgdt
.popsection

// Runs a loop that is worth packing. With an argument, it makes a NaN in its last turn but takes
// the same path. It exits with the top byte of that result: 0x41 for 12, or 0x7f for Arm's NaN.
    .equ TURNS, 4096

    .text
    .globl _start
    .type _start, %function
_start:
    adrp x1, numbers_end
    add x1, x1, :lo12:numbers_end
    ldr x0, [sp]
    cmp x0, 1
    mov w2, 0x40800000          // 4
    mov w3, 0x7f800000          // infinity
    csel w2, w2, w3, eq
    str w2, [x1, -4]
    sub x0, x1, TURNS * 64
1:  ldp q0, q1, [x0]
    ldp q2, q3, [x0, 32]
    .irp n, 0, 1, 2, 3
    fmul v4.4s, v\n\().4s, v\n\().4s
    fsub v\n\().4s, v4.4s, v\n\().4s
    .endr
    stp q0, q1, [x0]
    stp q2, q3, [x0, 32]
    add x0, x0, 64
    cmp x0, x1
    b.ne 1b
    ldrb w0, [x1, -1]
    mov x8, 93                  // exit
    svc 0
    .size _start, . - _start

    .bss
    .balign 64
    .skip TURNS * 64
numbers_end:

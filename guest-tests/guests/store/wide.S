// 4,000 small functions, one after another. `wide N` calls the first N of them.
    .text
    .globl _start
_start:
    ldr x3, [sp, 16]
    mov x19, 0
    mov x5, 10
1:  ldrb w4, [x3], 1
    cbz w4, 2f
    sub w4, w4, '0'
    madd x19, x19, x5, x4
    b 1b
2:  adr x20, functions
3:  blr x20
    add x20, x20, 16
    subs x19, x19, 1
    b.ne 3b
    mov x0, 0
    mov x8, 93 // exit
    svc 0

functions:
    .rept 4000
    tbnz x19, 40, 1f
    add x1, x1, 1
1:  str x1, [sp, -16]
    ret
    .endr

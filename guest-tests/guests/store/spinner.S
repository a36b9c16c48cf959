// A loop with two paths. With no argument it takes the second path once in 3,000 turns. With one it
// takes only the second, until the process has used 134 ms of CPU time.
    .text
    .globl _start
_start:
    ldr x19, [sp], -16
    sub x19, x19, 1
1:  mov x20, 3000
2:  cmp x20, 1
    ccmp x19, 0, 0, ne
    b.ne 3f
    add x21, x21, 1
    b 4f
3:  eor x21, x21, x20
4:  subs x20, x20, 1
    b.ne 2b
    mov x0, 2 // CLOCK_PROCESS_CPUTIME_ID
    mov x1, sp
    mov x8, 113 // clock_gettime
    svc 0
    ldp x2, x3, [sp]
    orr x2, x2, x3, lsr 27
    cbz x19, 5f
    cbz x2, 1b
5:  mov x0, 0
    mov x8, 93 // exit
    svc 0

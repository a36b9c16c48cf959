// Stops in gdb with known Z and P registers, under signed return addresses. Exits with the sum of z3's active bytes.

#ifndef STOP
#define STOP ""
#endif

__attribute__((noipa)) static void leaf(void) {}

__attribute__((noipa)) static int inner(void) {
    int sum;
    leaf();
    __asm__ volatile("index z3.b, #0, #1\nptrue p2.b, vl2\n.global inspect\ninspect: " STOP "\nuaddv d3, p2, z3.b\nfmov %w0, s3"
                     : "=r"(sum) : : "v3", "p2");
    return sum;
}

__attribute__((noipa)) static int outer(void) {
    return inner() + 1;
}

int main(void) {
    return outer() - 1;
}

// The shared library of the gdb tests.

int factor = 2;
__thread int latest = -1;

int scale(int value) {
    int scaled = (latest = value) * factor;
    return scaled;
}

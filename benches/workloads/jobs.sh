# bash jobs.sh NAME: whole jobs of many processes, most of them short.
set -e
cd /tmp
case $1 in
probes)
    # As a configure script does: asks the compiler many small questions, and then builds something.
    for header in assert ctype errno fcntl inttypes limits locale math poll pthread setjmp signal \
        stdarg stdint stdio stdlib string time unistd absent; do
        printf '#include <%s.h>\nint main(void) { return 0; }\n' $header >probe.c
        gcc probe.c -o probe 2>/dev/null && ./probe && echo $header
    done | busybox wc -l
    gcc -O2 -c /data/numeric.c ;;
scripts)
    busybox cp -r /data/python/email .
    python3 -m compileall -q email
    for module in argparse decimal json logging unittest; do python3 -c "import $module"; done
    for file in $(busybox find email -name '*.py' | busybox sort); do
        xz -1 <"$file" | xz -d | openssl dgst -sha256
    done | busybox sha256sum ;;
esac

//! Damaged packets for `--gdb`, each of which must get an answer.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use fastrand::Rng;

use super::{is_dbts_fault, mutate};
use crate::harness::{Counts, Folder, PATIENCE, Run, repository, seeds, wait_for};

const PACKETS_PER_SEED: usize = 1000;

/// The guest is process 2 in its jail. `STACK` is an address that it does not use, and `FILE` the
/// number of a file that has been opened.
const SAMPLES: &str = "? g Hg0 Hgp2.2 Hc-1 Tp2.2 m400000,40 mSTACK,1000 MSTACK,4:01020304 \
    Z0,STACK,4 z0,STACK,4 Z1,400000,4 qC qAttached:2 qfThreadInfo vCont? \
    qSupported:multiprocess+;swbreak+;fork-events+;exec-events+ qGetTLSAddr:p2.2,10,0 \
    qGetTLSAddr:2,0,STACK qXfer:features:read:target.xml:0,ffb qXfer:auxv:read::0,100 \
    qXfer:exec-file:read:2:0,100 qXfer:siginfo:read::0,80 vFile:open:736f636b6574,0,0 \
    vFile:pread:FILE,100,0 vFile:fstat:FILE vFile:close:FILE vFile:setfs:0";

/// Packets that let the guest run. Each ends with an answer, at the latest after Ctrl-C.
const ORDERS: [&str; 5] = ["s", "vCont;s:p2.2", "vCont;s:2;c", "vCont;s:p2.-1;s", "vCont;c:3"];

struct Client(BufReader<UnixStream>);

impl Client {
    /// `noise` follows the packet, where dbt must pass over it.
    fn ask(&mut self, packet: &str, noise: &str) -> io::Result<String> {
        let checksum = packet.bytes().fold(0, u8::wrapping_add);
        self.0.get_mut().write_all(format!("${packet}#{checksum:02x}{noise}").as_bytes())?;
        let mut reply = Vec::new();
        self.0.skip_until(b'$')?;
        self.0.read_until(b'#', &mut reply)?;
        reply.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(&reply).into())
    }
}

fn converse(client: &mut Client, random: &mut Rng, counts: &mut Counts) -> io::Result<()> {
    const STACK_POINTER: usize = 31 * 16;
    let registers = client.ask("g", "")?;
    let top = u64::from_str_radix(&registers[STACK_POINTER..][..16], 16).unwrap().swap_bytes();
    let name = String::from_iter("/proc/self/exe".bytes().map(|byte| format!("{byte:02x}")));
    let file = client.ask(&format!("vFile:open:{name},0,0"), "")?;
    let samples = format!("{SAMPLES} G{registers}");
    let samples = samples.replace("STACK", &format!("{:x}", top - 0x4000));
    let samples = samples.replace("FILE", &file[1..]);
    let samples = Vec::from_iter(samples.split(' '));
    for _ in 0..PACKETS_PER_SEED {
        let sample = random.choice(&samples).unwrap().to_string();
        let packet = (0..random.u8(..3)).fold(sample, |packet, _| mutate(&packet, random));
        if !packet.starts_with(['c', 'C', 's', 'S', 'D']) && !packet.starts_with("vCont;") {
            let reply = client.ask(&packet, random.choice(["", "+", "\x03", "$g#00"]).unwrap())?;
            let is_refused = reply.is_empty() || reply == "E01" || reply.starts_with("F-1");
            counts.add(if is_refused { "packets refused" } else { "packets answered" }, 1);
        }
    }
    for packet in ["Hg0", "Hc0", &format!("G{registers}")] {
        assert_eq!(client.ask(packet, "")?, "OK");
    }
    assert_eq!(client.ask("g", "")?, registers);
    assert_eq!(client.ask("vCont;c:3", "")?, "E01", "there is no such thread");
    for _ in 0..20 {
        let order = mutate(random.choice(ORDERS).unwrap(), random);
        counts.add("orders", 1);
        if client.ask(&order, "\x03")?.starts_with(['W', 'X']) {
            break;
        }
    }
    Ok(())
}

#[test]
fn damaged_packets_are_answered_or_refused() {
    let mut counts = Counts::default();
    for seed in seeds(2) {
        let (folder, mut random) = (Folder::open_to_all(), Rng::with_seed(seed));
        let (socket, cpu) = (folder.join("socket"), ["max", "neoverse-n1"][seed as usize % 2]);
        let run = Run::dbt(repository("roms/hello")).options(["--cpu", cpu, "--gdb"]);
        let running = run.options([&socket]).jailed().start();
        let stream = wait_for("dbt to listen", || UnixStream::connect(&socket).ok());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let talk = converse(&mut Client(BufReader::new(stream)), &mut random, &mut counts);
        let is_waiting =
            talk.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        assert!(!is_waiting, "seed {seed}: no answer");
        let outcome = running.finish();
        assert!(
            talk.is_ok() && !is_dbts_fault(&outcome.stderr),
            "seed {seed}: {talk:?}\n{outcome}"
        );
        outcome.succeeds().prints("Hello, world, from AArch64!\n");
    }
    counts.report(&["packets answered", "packets refused", "orders"]);
}

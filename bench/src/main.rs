mod tpch;
use std::io::Write;
fn main() {
    for (dir, scale) in [("tpch-0.1", 0.1), ("tpch-1", 1.0)] {
        std::fs::create_dir_all(format!("{dir}/q")).unwrap();
        for (name, seed) in [("queries", None), ("queries-other", Some(1))] {
            std::fs::write(format!("{dir}/{name}.sql"), tpch::queries(scale, seed).join(";\n") + ";\n").unwrap();
        }
        for (i, q) in tpch::queries(scale, None).iter().enumerate() {
            std::fs::write(format!("{dir}/q/{}.sql", i + 1), format!("{q};\n")).unwrap();
        }
        for t in "region nation supplier customer part partsupp orders lineitem".split(' ') {
            let mut out =
                std::io::BufWriter::with_capacity(1 << 20, std::fs::File::create(format!("{dir}/{t}.csv")).unwrap());
            tpch::write_csv(t, scale, &mut out).unwrap();
            out.flush().unwrap();
        }
    }
}

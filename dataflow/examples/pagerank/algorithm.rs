use nearwire_dataflow::{Edges, Job, List, Result, Sum};
use serde::{Deserialize, Serialize};

pub const DAMPING: f64 = 0.85;

#[derive(Default, Deserialize, Serialize)]
pub struct Vertex {
    pub rank: f64,
    targets: Vec<u64>,
}

/// `progress` gets the number of iterations that are done.
pub fn rank(
    job: &mut Job,
    edges: Edges<'_>,
    iterations: u64,
    progress: impl Fn(u64),
) -> Result<List<u64, Vertex>> {
    let mut vertices = job.list().creating(|_| Vertex::default());
    let (links, shares) = (job.push(&vertices), job.combined(&vertices, Sum));
    edges.execute(job, |source, target| {
        links.send(&source, &target);
        // A vertex that only edges lead to is one too.
        shares.send(&target, 0.0);
    })?;
    job.step()?;

    let count = job.all_reduce(vertices.len(), Sum)? as f64;
    vertices.execute(|mut vertex| {
        *vertex = Vertex { rank: 1.0 / count, targets: links.get(&vertex).to_vec() };
    })?;
    for done in 0..iterations {
        progress(done);
        let mut dangling = 0.0;
        vertices.execute(|vertex| match vertex.targets.len() {
            0 => dangling += vertex.rank,
            degree => {
                let share = vertex.rank / degree as f64;
                vertex.targets.iter().for_each(|target| shares.send(target, share));
            }
        })?;
        job.step()?;
        let base = (1.0 - DAMPING + DAMPING * job.all_reduce(dangling, Sum)?) / count;
        vertices.execute(|mut vertex| {
            vertex.rank = base + DAMPING * shares.get(&vertex).unwrap_or(0.0);
        })?;
    }
    Ok(vertices)
}

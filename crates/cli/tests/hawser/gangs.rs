//! `hawser run` with gangs, constraints and time limits.

use crate::support::*;

#[tokio::test]
async fn a_gang_knows_its_peers_and_outlasts_its_master_and_the_leader() {
    let cluster = Cluster::with(3, 2, &[]).await;
    let script = "echo $RANK/$WORLD_SIZE $PET_NODE_RANK/$PET_NNODES $HAWSER_PEERS $MASTER_ADDR:$MASTER_PORT >> $T/seen
                  while [ ! -e $T/go ]; do sleep 0.05; done";
    let ran = cluster.hawser(&["run", "--detach", "--gang", "--count", "3", "--", "sh", "-c", script]).await;
    let id = ran.ok().trim().parse().unwrap();
    until(async || lines(cluster.path("seen")).len() == 3).await;
    let details = async || cluster.client.details(id).await.unwrap();
    until(async || details().await.containers.iter().all(|it| it.state == hawser_model::ContainerState::Running)).await;
    let is_master =
        |pid: &String| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.ends_with(b"job-master\0"));
    signal(&processes_in(cluster.folder.path()).into_iter().find(is_master).unwrap(), hawser_dev::Signal::KILL);
    cluster.kill(&cluster.leader().await).await;
    until(async || details().await.report.attempts == 2).await;
    std::fs::write(cluster.path("go"), "").unwrap();
    assert!(patiently(cluster.client.wait(id)).await.unwrap().succeeded());

    let mut seen = lines(cluster.path("seen"));
    seen.sort();
    let address = cluster.dev.site("node-1").unwrap().address.to_string();
    let (host, meeting) = (address.split_once(':').unwrap().0, seen[0].rsplit_once(':').unwrap().1);
    assert_eq!(seen, [0, 1, 2].map(|rank| format!("{rank}/3 {rank}/3 {host},{host},{host} {host}:{meeting}")));
}

#[tokio::test]
async fn when_one_task_of_a_gang_fails_all_run_again() {
    let cluster = Cluster::with(1, 1, &[]).await;
    let script = "echo >> $T/runs$RANK
                  if [ $(wc -l < $T/runs$RANK) = 1 ]; then
                      while [ $RANK = 1 -o ! -e $T/runs1 ]; do sleep 0.05; done; exit 9
                  fi";
    let run = async |retries| {
        cluster.hawser(&["run", "--gang", "--count", "2", "--retries", retries, "sh", "-c", script]).await
    };
    run("1").await.ok();
    for name in ["runs0", "runs1"] {
        assert_eq!(lines(cluster.path(name)).len(), 2);
        std::fs::remove_file(cluster.path(name)).unwrap();
    }
    run("0").await.fails(1, "exit code 9");
}

#[tokio::test]
async fn a_gang_shrinks_to_what_fits_or_times_out_and_a_task_is_held_to_its_limit() {
    let cluster = Cluster::create(1, 1, &["vcores=3"]).await;
    let file = cluster.dev.layout.config("node-1");
    std::fs::write(&file, format!("attributes = {{ disk = 'ssd' }}\n{}", lines(&file).join("\n"))).unwrap();
    cluster.dev.up().await.unwrap();
    let run = async |options: &str, script| {
        cluster.hawser(&Vec::from_iter(["run"].into_iter().chain(options.split(' ')).chain(["sh", "-c", script]))).await
    };
    assert_eq!(run("--gang --count 5 --min-count 2 --attribute disk=ssd", "echo $WORLD_SIZE").await.ok(), "3\n3\n3\n");
    run("--gang --count 2 --max-per-node 1 --gang-timeout 200ms", "true").await.fails(1, "no room for 2 tasks at once");
    run("--gang --attribute disk!=ssd --gang-timeout 0s", "true").await.fails(1, "no room");
    run("--time-limit 1s --retries 0", "sleep 1000").await.fails(1, "stopped at its time limit");
    run("--gang --count 2 --min-count 3", "true").await.fails(2, "minimum");
}

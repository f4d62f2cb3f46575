use super::*;

/// A GPU on node 0, a network card on node 2, and a disk that belongs to neither.
fn two_packages() -> Hardware {
    let builder = TopologyBuilder::new().from_xml(include_str!("two_packages.xml"));
    Hardware::load(builder.unwrap()).unwrap()
}

fn domains(description: &str) -> Vec<(u32, u64, Vec<u32>)> {
    let domains = Hardware::synthetic(description).unwrap().cache_domains();
    domains.iter().map(|it| (it.level(), it.size_bytes(), it.cpus().to_vec())).collect()
}

#[test]
fn a_cache_domain_is_the_cpus_under_one_last_level_cache() {
    assert_eq!(
        domains("package:1 l3:2(size=32MiB) l2:2 core:1 pu:2(indexes=0,4,1,5,2,6,3,7)"),
        [(3, 32 << 20, vec![0, 1, 4, 5]), (3, 32 << 20, vec![2, 3, 6, 7])]
    );
}

#[test]
fn the_last_level_need_not_be_the_third() {
    assert_eq!(domains("l2:1(size=1MiB) l1d:2 core:1 pu:1"), [(2, 1 << 20, vec![0, 1])]);
}

#[test]
fn a_machine_that_shows_no_cache_has_no_domain() {
    assert_eq!(domains("package:2 core:2 pu:1"), []);
}

#[test]
fn a_device_is_found_by_name_or_by_pci_address() {
    let hardware = two_packages();
    let nodes = ["card0", "0000:17:00.0", "eth1", "0000:b3:00.1", "B3:00.1"]
        .map(|device| hardware.node_near(device).unwrap());
    assert_eq!(nodes, [0, 0, 2, 2, 2]);
}

#[test]
fn a_device_equally_near_all_nodes_gets_the_lowest() {
    assert_eq!(two_packages().node_near("sda").unwrap(), 0);
}

#[test]
fn an_unknown_device_is_refused_with_the_known_names() {
    let hardware = two_packages();
    for device in ["eth7", "", "0000:b3:00.0", "b3:zz.1"] {
        let message = hardware.node_near(device).unwrap_err().to_string();
        assert!(message.contains(&format!("{device:?}")), "{message}");
        assert!(message.ends_with("card0, eth1, sda"), "{message}");
    }
}

#[test]
fn a_synthetic_topology_has_the_nodes_described() {
    let topology = Topology::synthetic("package:2 [numa(memory=8GiB indexes=4,1)] core:2 pu:1");
    let topology = topology.unwrap();
    assert_eq!(topology.allowed_cpus(), [0, 1, 2, 3]);
    assert_eq!(topology.allowed_memory_nodes(), [1, 4]);
    assert_eq!(topology.node(1).unwrap().cpus(), [2, 3]);
    assert_eq!(topology.node(4).unwrap().total_bytes(), 8 << 30);
    assert_eq!(topology.node(4).unwrap().distances(), [20, 10]);
}

#[test]
fn a_second_node_in_a_synthetic_package_has_no_cpus() {
    let topology = Topology::synthetic("package:2 [numa] [numa] core:2 pu:1").unwrap();
    let cpus: Vec<_> = topology.nodes().iter().map(Node::cpus).collect();
    assert_eq!(cpus, [&[0, 1][..], &[], &[2, 3], &[]]);
}

#[test]
fn a_bad_description_is_refused_and_quoted() {
    for description in ["", "shelf:2 pu:1", "pu:2 core:2", "core:0 pu:1", "pu:1\0"] {
        let error = Hardware::synthetic(description).unwrap_err();
        assert!(error.to_string().starts_with(&format!("{description:?} is not")), "{error}");
    }
}

#[test]
fn the_cache_domains_of_this_machine_hold_each_online_cpu_once() {
    let domains = Hardware::read().unwrap().cache_domains();
    let mut cached: Vec<_> = domains.iter().flat_map(CacheDomain::cpus).collect();
    let topology = Topology::read().unwrap();
    let mut online: Vec<_> = topology.nodes().iter().flat_map(Node::cpus).collect();
    cached.sort_unstable();
    online.sort_unstable();
    assert_eq!(cached, online);
}

storm.zookeeper.servers: ["{{zookeeper-0.host}}"]
storm.zookeeper.port: {{zookeeper-0.port.client}}
storm.local.hostname: "{{host}}"
nimbus.seeds: ["{{host}}"]
nimbus.thrift.port: {{port.thrift}}
nimbus.monitor.freq.secs: 2

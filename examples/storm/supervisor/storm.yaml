storm.zookeeper.servers: ["{{zookeeper-0.host}}"]
storm.zookeeper.port: {{zookeeper-0.port.client}}
storm.local.hostname: "{{host}}"
storm.log4j2.conf.dir: "."
nimbus.seeds: ["{{nimbus-0.host}}"]
nimbus.thrift.port: {{nimbus-0.port.thrift}}
supervisor.thrift.port: {{port.thrift}}
supervisor.slots.ports: [{{port.slot}}]
worker.childopts: "-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1"

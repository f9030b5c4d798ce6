<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>lab</groupId><artifactId>spark-shuffle</artifactId><version>1</version><packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-network-yarn_2.12</artifactId><version>3.5.5</version></dependency>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-network-shuffle_2.12</artifactId><version>3.5.5</version></dependency>
  </dependencies>
</project>
